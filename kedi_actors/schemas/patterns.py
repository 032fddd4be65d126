"""JSON Schema's patterns, which are ECMA-262 regular expressions in Unicode mode.

That mode refuses spellings that schemas in the wild are full of, such as `\\_`, `[\\w-.]` and
Python's `(?P<name>`. Each has only one possible meaning, so it is respelled. A pattern that is
valid as written keeps its meaning.
"""

import re

import regress

_ESCAPE = r"\\[pPu]\{[\w=]++\}|\\u[0-9a-fA-F]{4}|\\x[0-9a-fA-F]{2}|\\c[a-zA-Z]|\\."
TOKEN = re.compile(rf"{_ESCAPE}|\[(?:\\.|[^\]\\])*+\]?|\{{(?:\d++,?|,)\d*+\}}|\(\?P<|.", re.DOTALL)
"""An escape, a character class, a counted repeat or any other character."""

_IN_CLASS = re.compile(rf"(\\[dDsSwW]|\\[pP]\{{[\w=]++\}})-|{_ESCAPE}", re.DOTALL)
_LEADING_FLAGS = re.compile(r"\(\?([ims]+)\)(.*)", re.DOTALL)
_PROPERTY = re.compile(r"(\\[pP]\{[\w=]++\})|\\.", re.DOTALL)
_RESPELLED = {"(?P<": "(?<", r"\A": "(?<![^])", r"\Z": "(?![^])", r"\z": "(?![^])"}


def strict(pattern: str) -> str:
    """The pattern as Unicode mode wants it written."""
    if flagged := _LEADING_FLAGS.match(pattern):
        pattern = f"(?{flagged[1]}:{flagged[2]})"
    return "".join(map(_respell, TOKEN.findall(pattern)))


def _respell(token: str) -> str:
    if token.startswith("["):
        return _IN_CLASS.sub(lambda m: rf"{m[1]}\-" if m[1] else _plain_escape(m[0]), token)
    if token.startswith("{,"):
        return "{0" + token[1:]
    if token in ("{", "}", "]"):
        return "\\" + token
    return _RESPELLED.get(token) or _plain_escape(token)


def _plain_escape(token: str) -> str:
    punctuation = token.startswith("\\") and len(token) == 2 and not token[1].isalnum()
    return rf"\u{{{ord(token[1]):x}}}" if punctuation else token


def flaw(pattern: str) -> str | None:
    """Why a strict pattern can't be compiled, if it can't. Quick enough for the event loop."""
    # Compiling takes seconds for thousands of Unicode properties, so each is tried once, alone.
    properties = set(_PROPERTY.findall(pattern))
    outline = _PROPERTY.sub(lambda found: r"\d" if found[1] else found[0], pattern)
    if outline.count("|") > 1000:  # These cost their square, and `^` may stand wherever they may.
        outline = "".join("^" if token == "|" else token for token in TOKEN.findall(outline))
    try:
        for part in (*properties, outline):
            regress.Regex(part, "u")
    except regress.RegressError as error:
        return str(error)
    return None
