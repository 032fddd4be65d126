"""Text with `<substitutions>`, `[captures]` and backslash escapes."""

import re
from collections.abc import Iterator
from typing import Any

import attrs

from kedi_actors.lang.expressions import Expression, Types, Variable, read_expression, read_type
from kedi_actors.lang.names import NAME, Name, read_name
from kedi_actors.lang.source import Line
from kedi_actors.lang.span import Span

_ESCAPE = r"\\(?P<escaped>[][\\<>#`=@~])"
_MARK = re.compile(rf"{_ESCAPE}|(?P<angle><(?:`|{NAME}))|\[(?:{NAME}|\s++{NAME}\s*:)")
_SUBSTITUTION = re.compile(rf"<(?:`(?P<code>[^`]*)`|(?P<name>{NAME}))>")
_CAPTURE = re.compile(rf"\[\s*(?P<name>{NAME})\s*(?P<next>[]:])")
_BRACKET = re.compile(r"""[][]|"(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\])*+'?""")
_CODE = re.compile(r"`([^`]*)`$")
_STATEMENT = re.compile(r">>|>\s*(?:[a-z_]+\s*:|(?:task|await)\s*\[)")
_PLAIN_MARK = re.compile(rf"{_ESCAPE}|<`|<(?P<name>{NAME})>")


@attrs.frozen
class Capture:
    name: Name
    type: Any


@attrs.frozen
class Template:
    at: Span
    parts: tuple[str | Expression | Capture, ...]

    @property
    def captures(self) -> list[Capture]:
        return [part for part in self.parts if isinstance(part, Capture)]

    @property
    def expressions(self) -> list[Expression]:
        return [part for part in self.parts if isinstance(part, Expression)]

    def without_captures(self, where: str) -> "Template":
        for capture in self.captures:
            raise capture.name.at.error(
                f"{where} can't hold a capture.",
                f"Write <{capture.name.text}> to insert a value, or \\[ for a plain bracket.",
            )
        return self


def read_template(first: Span, rest: list[Line], types: Types) -> Template:
    parts: list[str | Expression | Capture] = []
    for lead, span in _layout(first, rest):
        parts += [lead, *_parts(span, types)]
    return Template(first, tuple(part for part in parts if part != ""))


def read_value(first: Span, rest: list[Line], types: Types, where: str) -> Template:
    """Text without captures, or one expression in bare backticks."""
    if first.text.startswith("```"):
        raise first.error("Python blocks aren't supported.", "Put the code in a tool.")
    if not rest and (code := first.match(_CODE)):
        return Template(first, (read_expression(first.cut(*code.span(1))),))
    return read_template(first, rest, types).without_captures(where)


def read_plain(first: Span, rest: list[Line]) -> str:
    """Text in which only escapes are special."""
    return "".join(
        lead + re.sub(_ESCAPE, r"\g<escaped>", span.text) for lead, span in _layout(first, rest)
    )


def lookalikes(span: Span) -> Iterator[tuple[Span, str | None]]:
    """What would be substitutions if this plain text were a template, with any name in them."""
    for found in _PLAIN_MARK.finditer(span.line, span.start, span.end):
        if not found["escaped"]:
            yield span.cut(*found.span()), found["name"]


def _layout(first: Span, rest: list[Line]) -> Iterator[tuple[str, Span]]:
    """Each line, after the breaks and indentation that lead up to it."""
    if started := bool(first.text):
        yield "", first
    margin = min((line.span.indent for line in rest), default=0)
    for line in rest:
        if line.span.match(_STATEMENT):
            raise line.span.error(
                f"A directive or template can't be nested in the text of line {first.number}.",
                "Indent it less, or write \\> if it is part of the text.",
            )
        breaks = "\n" * (1 + line.after_blank) if started else ""
        yield breaks + " " * (line.span.indent - margin), line.span
        started = True


def _parts(span: Span, types: Types) -> Iterator[str | Expression | Capture]:
    position = span.start
    while mark := _MARK.search(span.line, position, span.end):
        yield span.line[position : mark.start()]
        part: str | Expression | Capture
        if mark["escaped"]:
            part, position = mark["escaped"], mark.end()
        else:
            rest = attrs.evolve(span, start=mark.start())
            part, position = _substitution(rest) if mark["angle"] else _capture(rest, types)
        yield part
    yield span.line[position : span.end]


def _substitution(span: Span) -> tuple[Expression, int]:
    found = span.match(_SUBSTITUTION)
    if not found:
        raise span.error(
            "This substitution isn't well formed.",
            "Write <name> or <`name.field`>, or \\< for a plain angle bracket.",
        )
    if found["name"]:
        name = read_name(span.cut(*found.span("name")))
        return Variable(name.at, name.text), found.end()
    return read_expression(span.cut(*found.span("code"))), found.end()


def _capture(span: Span, types: Types) -> tuple[Capture, int]:
    if found := span.match(_CAPTURE):
        name = read_name(span.cut(*found.span("name")))
        if found["next"] == "]":
            return Capture(name, str), found.end()
        depth = 1
        for bracket in _BRACKET.finditer(span.line, found.end(), span.end):
            depth += {"[": 1, "]": -1}.get(bracket[0], 0)
            if not depth:
                kind = read_type(span.cut(found.end(), bracket.start()), types)
                return Capture(name, kind), bracket.end()
    raise span.error(
        "This capture isn't well formed.",
        "Write [name] or [name: type] on one line, or \\[ for a plain bracket.",
    )
