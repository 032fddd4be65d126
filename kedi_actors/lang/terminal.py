"""Text that a terminal shows and doesn't obey."""

import re

from kedi_actors.text import clean

# Control characters other than tab and newline, and those that reorder what follows them.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    """Spell out every character that could act as a command."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], clean(text).replace("\r\n", "\n"))


def labelled(label: str, text: str) -> str:
    """A harmless message whose later lines are indented."""
    return f"{label}: " + "\n  ".join(harmless(text).splitlines())
