"""Shaping text from models and files so that it can't pass for a line of our own."""

from kedi_actors.lang.terminal import harmless


def line(text: str) -> str:
    """Harmless text on one line."""
    return harmless(" ".join(text.split()))


def labelled(label: str, text: str) -> str:
    """A harmless message whose later lines are indented."""
    return f"{label}: " + "\n  ".join(harmless(text).splitlines())
