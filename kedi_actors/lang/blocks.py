"""Lines grouped by indentation, and what kind of statement a line begins."""

import re

import attrs

from kedi_actors.lang.source import Line
from kedi_actors.lang.span import Span

DIRECTIVE = re.compile(r">\s*+(\w+)\s*+(?:\[([^]]*)]\s*+)?(:?)")
BINDING = re.compile(r"\[((?:[^][]|\[(?:[^][]|\[[^][]*+])*+])*+)]\s*+(=|<<)")
_OTHER_STATEMENT = re.compile(r"[>=]|[@~]\w+\s*\(|@\w+:|```|`[^`]*`$")


@attrs.define
class Block:
    """A statement's first line and all that belongs to it."""

    head: Line
    body: list[Line] = attrs.Factory(list)

    @property
    def span(self) -> Span:
        return self.head.span

    def check_no_body(self) -> None:
        if self.body:
            raise self.body[0].span.error(
                f"This is indented under line {self.span.number}, which takes no block.",
                "Line it up with that line, using the same spaces or tabs.",
            )


def split(lines: list[Line]) -> list[Block]:
    """The statements in `lines`. A template also takes the prose that is level with it."""
    blocks: list[Block] = []
    for line in lines:
        span = line.span
        depth = span.indent - lines[0].span.indent
        if depth < 0:
            raise span.error(
                f"This is indented less than line {lines[0].span.number}, which begins its block.",
                "Line the two up, using the same spaces or tabs.",
            )
        if depth or (blocks and _continues(blocks[-1].span, span)):
            blocks[-1].body.append(line)
        else:
            blocks.append(Block(line))
    return blocks


def _continues(head: Span, span: Span) -> bool:
    if head.text.startswith(">>"):
        return not (span.match(BINDING) or span.match(_OTHER_STATEMENT))
    return head.text.startswith("~") and span.text.startswith(")")


def word(value: Span, usage: str) -> Span:
    """A value that must be one word. A colon after it, which opens a block, is left off."""
    first, *rest = value.text.split(maxsplit=1) or [""]
    found = value.cut(value.start, value.start + len(first.removesuffix(":")))
    if not found.text:
        raise value.error("Something is missing here.", f"Write: {usage}")
    if rest and rest[0] != ":" and not rest[0].startswith("#"):
        raise value.cut(value.end - len(rest[0])).error(
            f"Nothing may follow {found.text!r} on this line.", f"Write: {usage}"
        )
    return found
