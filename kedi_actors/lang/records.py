"""`~Name(field: type, ...)`: a type with named fields. Its values are plain dicts."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, get_args, get_origin

from kedi_actors.lang.blocks import Block
from kedi_actors.lang.captures import typed_dict
from kedi_actors.lang.expressions import BUILT_IN, MAX_DEPTH, Types, read_type
from kedi_actors.lang.names import Name, read_name
from kedi_actors.lang.span import Span

MAX_FIELDS = 1000

_HEAD = re.compile(r"~\s*+([^\s(]++)\s*+\(")
_MARK = re.compile(r"""[][(),=]|"(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\])*+'?""")
_USAGE = "Write: ~Name(field: type, other: type)"


def read_types(definitions: list[Block], host: Mapping[str, object]) -> Types:
    """The types in `host`, and the file's records. Each may use those above it, so none loops."""
    types: dict[str, Any] = {
        name: value for name, value in host.items() if isinstance(value, type) or get_origin(value)
    }
    names: dict[str, Name] = {}
    sizes: dict[int, tuple[int, int]] = {}
    for block in definitions:
        if not (head := block.span.match(_HEAD)):
            raise block.span.error("This record type isn't well formed.", _USAGE)
        name = read_name(block.span.cut(*head.span(1)))
        first = names.setdefault(name.text, name)
        if first is not name:
            raise name.at.error(
                f"Line {first.at.number} already defines {name.text!r}.", "Rename one."
            )
        if name.text in BUILT_IN or name.text in types:
            where = "built in" if name.text in BUILT_IN else "in runtime_globals"
            raise name.at.error(f"The type {name.text!r} is {where}.", "Choose another name.")
        fields = _fields(block, block.span.cut(head.end()), types)
        record = types[name.text] = typed_dict(name.text, fields)
        # A few records that each hold the last one twice would otherwise describe a huge value.
        count, depth = _size(fields.values(), sizes)
        sizes[id(record)] = count, depth = count + len(fields), depth + 1
        if count > MAX_FIELDS or depth > MAX_DEPTH:
            raise name.at.error(
                f"With the records in it, this has more than {MAX_FIELDS:,} fields or more than "
                f"{MAX_DEPTH} levels.",
                "Simplify it.",
            )
    return types


def _size(kinds: Any, sizes: dict[int, tuple[int, int]]) -> tuple[int, int]:
    """How many fields the records in these types have in all, and how deeply they nest."""
    each = [sizes.get(id(kind)) or _size(get_args(kind), sizes) for kind in kinds]
    return sum(count for count, _ in each), max((depth for _, depth in each), default=0)


def _fields(block: Block, start: Span, types: Types) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for field in _pieces(block, start):
        if field.text:
            before, colon, _ = field.text.partition(":")
            name = read_name(field.cut(field.start, field.start + len(before)))
            if name.text in fields:
                raise name.at.error(f"There are two fields named {name.text!r}.", "Rename one.")
            kind = field.cut(field.start + len(before) + 1)
            fields[name.text] = read_type(kind, types) if colon else str
    if not fields:
        raise block.span.error("This record type has no fields.", _USAGE)
    return fields


def _pieces(block: Block, start: Span) -> Iterator[Span]:
    """What lies between commas and line breaks, up to the closing parenthesis."""
    spans = [start, *(line.span for line in block.body)]
    for number, span in enumerate(spans, 1):
        position, depth = span.start, 0
        for mark in _MARK.finditer(span.line, span.start, span.end):
            if depth or mark[0] not in (",", ")", "="):
                depth += {"[": 1, "(": 1, "]": -1, ")": -1}.get(mark[0], 0)
                continue
            if mark[0] == "=":
                raise span.cut(mark.start()).error(
                    "Defaults for fields aren't supported.",
                    "Drop it. For a field that may be empty, write its type as T | None.",
                )
            yield span.cut(position, mark.start())
            position = mark.end()
            if mark[0] == ")":
                for extra in (span.cut(position), *spans[number:]):
                    if extra.text:
                        raise extra.error("Nothing may follow a record type's ')'.", _USAGE)
                return
        yield span.cut(position)
    raise block.span.error(
        "This record type is never closed.", "End it with ')', and indent any lines in between."
    )
