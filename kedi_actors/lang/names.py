"""What counts as the name of a variable, a capture or a task."""

import unicodedata

import attrs

from kedi_actors.lang.span import Span

# Wider than an identifier, since `\w` leaves out combining marks. `read_name` has the last word.
NAME = r"[^\W\d](?:\w|[^\x00-\x7f\s])*+"


@attrs.frozen
class Name:
    at: Span
    text: str


def normal(name: str) -> str:
    """As Python does in backticks, so that an accent matches however it was typed."""
    return unicodedata.normalize("NFKC", name)


def read_name(span: Span) -> Name:
    name = normal(span.text)
    if not name.isidentifier() or name in ("True", "False", "None"):
        raise span.error(
            f"{name!r} can't be a name.", "Use letters, digits and '_', starting with a letter."
        )
    check_public(name, span)
    return Name(span, name)


def check_public(name: str, at: Span) -> None:
    if name.startswith("_"):
        raise at.error(f"{name!r} is private.", "Use a name that doesn't start with '_'.")
