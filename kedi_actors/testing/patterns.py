"""Spell out a string that matches a regular expression."""

import functools
import math
import re
import string
import warnings
from collections.abc import Callable
from re import _parser  # type: ignore[attr-defined]
from typing import Any

import regress

from kedi_actors.schemas import patterns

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
                case "IN":
                    letters = [code for kind, code in argument if kind.name == "LITERAL"]
                    n, index = divmod(n, len(letters))
                    text += chr(letters[index])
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

    # Only `re` shows its parse tree. It is given the structure, with each set written out.
    outline = "".join(
        _written_out(token, spend) for token in patterns.TOKEN.findall(patterns.strict(pattern))
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            tokens = _parser.parse(re.sub(r"\(\?<(?=\w)", "(?P<", outline))
    except re.error:
        return None
    spare = max(shortest, 1) - tokens.getwidth()[0]
    return write(tokens).ljust(shortest, ".")


def _written_out(token: str, spend: Callable[[int], None]) -> str:
    """For a token that stands for one character, a class of some that ECMA-262 says it matches."""
    if not re.match(r"[.\[]|\\[^bBk1-9]", token):
        return token
    spend(10)
    if not (letters := _matches(token, _ALPHABET)):
        spend(500)
        letters = _matches(token, _all_characters())
    return f"[{re.escape(letters)}]" if letters else "(?!)"


def _matches(token: str, characters: str) -> str:
    try:
        found = regress.Regex(f"{token}{{1,{len(_ALPHABET)}}}", "u")
    except regress.RegressError:
        return ""
    runs = found.find_iter(characters) if characters is _ALPHABET else [found.find(characters)]
    data = characters.encode()  # The engine counts in bytes.
    return "".join(data[run.range()].decode() for run in runs or () if run)


@functools.cache
def _all_characters() -> str:
    """The first two planes, with controls last."""
    return "".join(map(chr, [*range(0xA1, 0xD800), *range(0xE000, 0x20000), *range(0xA1)]))
