"""Text as providers need it: valid UTF-8, measured in bytes."""

import json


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
