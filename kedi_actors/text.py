"""Text as providers and terminals need it: valid UTF-8, measured in bytes."""

import json
import re

# Control characters other than tab and newline, and those that reorder what follows them.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_AS_IT_IS = json.JSONEncoder(ensure_ascii=False, default=repr)


def clean(text: str) -> str:
    """Spell out lone surrogates, such as those in an undecodable file name."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def head(text: str, limit: int) -> str:
    """The longest prefix of clean text that fits in `limit` bytes."""
    start = text[:limit]
    return start if start.isascii() else start.encode()[:limit].decode(errors="ignore")


def shorten(text: str, limit: int) -> str:
    """Clean text, cut after `limit` bytes and marked if it was."""
    start = head(clean(text[: limit + 1]), limit)
    return start if start == text else f"{start}… [cut]"


_LINE_BREAKS = {0x85: "\\u0085", 0x2028: "\\u2028", 0x2029: "\\u2029"}


def json_line(value: object) -> str:
    """JSON on one line, so that no string in it can pass for text outside it."""
    line = json.dumps(value, ensure_ascii=False)
    return line if line.isascii() else clean(line).translate(_LINE_BREAKS)


def can_encode(value: object) -> bool:
    """Whether no text in this JSON value has a lone surrogate."""
    line = _AS_IT_IS.encode(value)
    return clean(line) == line


def harmless(text: str) -> str:
    """Spell out every character that a terminal could take for a command."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], clean(text).replace("\r\n", "\n"))


def labelled(label: str, text: str) -> str:
    """A harmless message. Its later lines are indented, so that none can pass for another."""
    return f"{harmless(label)}: " + "\n  ".join(harmless(text).splitlines())
