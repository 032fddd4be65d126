"""Shaping text from models and files so that it can't pass for a line of our own."""

import json
import re

from rich.cells import cell_len

from kedi_actors.text import harmless


def line(text: str) -> str:
    """Harmless text on one line."""
    return harmless(" ".join(text.split()))


def exact(value: object, encoding: str) -> str:
    """JSON on one line, with an escape for each character that wouldn't be seen as itself."""

    def spelled(found: re.Match[str]) -> str:
        character = found[0]
        seen = character.isprintable() and cell_len(character)
        encodable = character.encode(encoding, "ignore")
        return character if seen and encodable else json.dumps(character)[1:-1]

    return re.sub("[^ -~]", spelled, json.dumps(value, ensure_ascii=False))
