"""A block of `key: value` lines, in which a key may have a block of its own."""

import json
import re
from typing import Any

import attrs

from kedi_actors.lang.blocks import split
from kedi_actors.lang.source import Line
from kedi_actors.lang.span import Span

MAX_DEPTH = 16

_KEY = re.compile(r"([\w.-]++)\s*+:")
_WORDS = {"True": True, "False": False, "None": None}


@attrs.frozen
class Key:
    at: Span
    """Its line ends with the key, so that no error shows a value, which may be a secret."""
    name: str
    text: str = attrs.field(repr=False)
    inner: dict[str, "Key"]

    def string(self) -> str:
        """The value as text, without any quotes around it."""
        if self.inner:
            raise self.at.error(f"{self.name} takes no block.", "Write its value on this line.")
        if len(self.text) > 1 and self.text[0] == self.text[-1] == "'":
            return self.text[1:-1]
        return str(self._json()) if self.text.startswith('"') else self.text

    def value(self) -> Any:
        """A dict for a block, JSON if it reads as that, and otherwise text."""
        if self.inner:
            return {name: key.value() for name, key in self.inner.items()}
        if self.text.startswith(("[", "{")):
            return self._json()
        try:
            return json.loads(self.text, parse_constant=str)
        except ValueError:
            return _WORDS.get(self.text, self.string())

    def _json(self) -> Any:
        try:
            return json.loads(self.text, parse_constant=str)
        except (ValueError, RecursionError):
            raise self.at.error(
                f"The value of {self.name} starts as JSON, but isn't.",
                "Use double quotes and close each bracket, or put plain text in single quotes.",
            ) from None


def read_keys(lines: list[Line]) -> dict[str, Key]:
    texts = {line.span.number: line.span.text for line in lines}
    return _read([attrs.evolve(line, span=_veiled(line.span)) for line in lines], texts, 1)


def _veiled(span: Span) -> Span:
    found = span.match(_KEY)
    end = found.end() if found else span.start
    return attrs.evolve(span, line=f"{span.line[:end]}{' ' if found else ''}…", end=end)


def _read(lines: list[Line], texts: dict[int, str], depth: int) -> dict[str, Key]:
    keys: dict[str, Key] = {}
    for block in split(lines):
        at = block.span
        if depth > MAX_DEPTH:
            raise at.error(f"This is nested more than {MAX_DEPTH} levels deep.", "Flatten it.")
        if not (found := at.match(_KEY)):
            raise at.error("This line has no key.", "Write: key: value")
        name, text = found[1], texts[at.number][len(at.text) :].strip()
        if name in keys:
            raise at.error(f"Line {keys[name].at.number} already gives {name}.", "Keep one.")
        if text:
            block.check_no_body()
        elif not block.body:
            raise at.error(f"{name} has no value.", 'Write it after the colon. Empty text is "".')
        if text.startswith("`"):
            raise at.error("Python values aren't supported here.", "Write plain text or JSON.")
        keys[name] = Key(at, name, text, _read(block.body, texts, depth + 1))
    return keys
