"""From a file to the lines that mean something: no comments, no blanks, no stray spaces."""

import os
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import attrs

from kedi_actors.errors import ProgramError
from kedi_actors.lang.span import Span
from kedi_actors.text import harmless

MAX_BYTES = 1024 * 1024

_FENCE = "###"
_NEWLINE = re.compile(r"\r\n|\r|\n")
# A `#` between spaces starts a comment, so `#42` and `C#` are text. The rest is skipped over.
_COMMENT = re.compile(r"\\.|`[^`]*`|Literal\[[^][]*]|(?P<comment>(?<!\S)#+(?!\S))")
_INSTRUCTIONS = re.compile(r">\s*(system|instructions)\s*:")
_MARKDOWN = re.compile(r"##+\s+\S|#\d")
_UNREADABLE = re.compile("[\0\ud800-\udfff]")


@attrs.frozen
class Docstring:
    indent: int
    text: str


@attrs.define
class Line:
    span: Span
    after_blank: bool
    docstring: Docstring | None = None
    """The first `###` block between this line and the next."""


def read_file(path: str | os.PathLike[str]) -> str:
    """Bytes that aren't UTF-8 are kept, so that `read_lines` can point at them."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        problem = f"Can't read {os.fspath(path)}: {error.strerror}. Give the path of a .kedi file."
        raise ProgramError(harmless(problem)) from None
    return data.decode(errors="surrogateescape")


def read_lines(source: str, file: str) -> list[Line]:
    lines: list[Line] = []
    spans, after_blank = _spans(source, file), False
    directive: Span | None = None
    for span in spans:
        if not span.text:
            after_blank = True
        elif not span.text.startswith("#") or _is_markdown(span, directive):
            directive = span if span.text.startswith(">") else directive
            lines.append(Line(_without_comment(span), after_blank))
            after_blank = False
        elif (docstring := _docstring(span, spans)) and lines:
            lines[-1].docstring = lines[-1].docstring or docstring
    if not lines:
        raise Span(file, 1, "", 0, 0).error(
            "The program is empty.", "Write a '> profile: name:' or a '>> prompt' in it."
        )
    return lines


def _spans(source: str, file: str) -> Iterator[Span]:
    too_large = len(source.encode(errors="replace")) > MAX_BYTES
    for number, line in enumerate(_NEWLINE.split(source.removeprefix("\ufeff")), 1):
        span = Span(file, number, line, 0, len(line))
        if too_large:
            raise span.error(
                f"The program is larger than {MAX_BYTES:,} bytes.",
                "Pass long material in as a variable, or give the profile a tool that reads it.",
            )
        if found := _UNREADABLE.search(line):
            problem = "This is a NUL, not text." if found[0] == "\0" else "This isn't UTF-8."
            raise span.cut(found.start()).error(problem, "Save the file as UTF-8 plain text.")
        yield span.cut(0)


def _is_markdown(span: Span, directive: Span | None) -> bool:
    """In instructions, `## Rules` and `#1` are far more likely to be text than comments."""
    return bool(
        directive
        and directive.indent < span.indent
        and _INSTRUCTIONS.match(directive.text)
        and _MARKDOWN.match(span.text)
    )


def _without_comment(span: Span) -> Span:
    for found in _COMMENT.finditer(span.line, span.start, span.end):
        if found["comment"] and found.start() > span.start:
            return span.cut(span.start, found.start())
    return span


def _docstring(opening: Span, following: Iterator[Span]) -> Docstring | None:
    """The block that `opening` begins or is, if it isn't a plain comment."""
    words = opening.text.split()
    if len(words) > 2 and words[0] == words[-1] == _FENCE:
        return Docstring(opening.indent, " ".join(words[1:-1]))
    if words != [_FENCE]:
        return None
    block: list[str] = []
    for span in following:
        if span.text == _FENCE:
            return Docstring(opening.indent, textwrap.dedent("\n".join(block)).strip())
        block.append(" " * span.indent + span.text)
    raise opening.error("This ### block never ends.", "Close it with ### on a line of its own.")
