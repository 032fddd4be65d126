"""Spell out a string that matches a regular expression."""

import math
import re
import string
import warnings
from collections.abc import Callable
from re import _parser  # type: ignore[attr-defined]
from typing import Any

_ALPHABET = string.ascii_letters + string.digits + string.punctuation + " "


def spell(pattern: str, shortest: int, n: int, spend: Callable[[int], None]) -> str | None:
    """The nth string that matches `pattern`, lookarounds aside. None if it can't be parsed.

    `spend` is told of all work ahead of time, and bounds it by raising.
    """
    spare = 0  # How many characters the repeats must still add.

    def write(tokens: Any) -> str:
        nonlocal n, spare
        text = ""
        for operator, argument in tokens:
            spend(1)
            match operator.name:
                case "LITERAL":
                    text += chr(argument)
                case "IN" | "ANY" | "NOT_LITERAL":
                    spend(len(argument) if operator.name == "IN" else 0)
                    letters = [c for c in _ALPHABET if _accepts(operator.name, argument, c)]
                    n, index = divmod(n, len(letters) or 1)
                    text += letters[index] if letters else _first_of(argument)
                case "BRANCH":
                    n, index = divmod(n, len(argument[1]))
                    text += write(argument[1][index])
                case "SUBPATTERN":
                    text += write(argument[-1])
                case "MAX_REPEAT" | "MIN_REPEAT":
                    fewest, most, body = argument
                    width = max(body.getwidth()[0], 1)
                    extra = min(most - fewest, math.ceil(max(spare, 0) / width))
                    spare -= extra * width
                    spend(fewest + extra)
                    text += "".join(write(body) for _ in range(fewest + extra))
        return text

    # `re` lacks Unicode properties, so each becomes one character that has it.
    for name, letter in (("Lu|Upper", "A"), ("N", "1"), ("", "a")):
        pattern = re.sub(rf"\\p\{{(?:{name})\w*\}}", letter, pattern)
    try:
        with warnings.catch_warnings(action="ignore"):
            tokens = _parser.parse(re.sub(r"\(\?<(?=\w)", "(?P<", pattern))
    except re.error:
        return None
    spare = max(shortest, 1) - tokens.getwidth()[0]
    return write(tokens).ljust(shortest, ".")


def _accepts(operator: str, argument: Any, letter: str) -> bool:
    match operator:
        case "IN":
            negated = argument[0][0].name == "NEGATE"
            return bool(negated) != any(_accepts(op.name, inner, letter) for op, inner in argument)
        case "LITERAL" | "NOT_LITERAL":
            return bool(ord(letter) == argument) == (operator == "LITERAL")
        case "RANGE":
            return bool(argument[0] <= ord(letter) <= argument[1])
        case "CATEGORY":
            escape = argument.name.rpartition("_")[2][0]  # DIGIT, SPACE or WORD.
            return bool(re.match(rf"\{escape.lower()}", letter)) != ("NOT" in argument.name)
    return operator == "ANY"


def _first_of(members: Any) -> str:
    match members[0][1]:
        case int(code) | (int(code), _):
            return chr(code)
    return "\N{LATIN SMALL LETTER E WITH ACUTE}"
