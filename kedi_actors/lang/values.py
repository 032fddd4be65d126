"""The values of a running program. They are only ever data, so reading one runs no code."""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from kedi_actors.lang.captures import REQUEST, Captures
from kedi_actors.lang.expressions import Constant, Expression, Lookup, Variable
from kedi_actors.lang.span import Span
from kedi_actors.lang.templates import Capture, Template
from kedi_actors.policy.graph import suggest
from kedi_actors.result import SubagentResult
from kedi_actors.usage import Usage

MAX_DEPTH = 64
MAX_CHARACTERS = 32_000_000


@attrs.define
class Values:
    variables: dict[str, object]
    _written: int = 0

    def value(self, template: Template) -> object:
        """A lone substitution keeps its type. Anything else is text."""
        if len(template.parts) == 1 and template.expressions:
            return self._evaluate(template.expressions[0])
        return self.text(template)

    def text(self, template: Template) -> str:
        pieces: list[str] = []
        for part in template.parts:
            if isinstance(part, Capture):
                pieces.append(f"[{part.name.text}]")
            else:
                pieces.append(part if isinstance(part, str) else as_text(self._evaluate(part)))
            # A few lines that each double a variable would otherwise fill the memory.
            self._written += len(pieces[-1])
            if self._written > MAX_CHARACTERS:
                raise template.at.error(
                    f"The program has built more than {MAX_CHARACTERS:,} characters of text.",
                    "Substitute less, or give the profile a tool that reads the material.",
                )
        if blanks := [f"[{capture.name.text}]" for capture in template.captures]:
            pieces.append(REQUEST.format(", ".join(blanks)))
        return "".join(pieces)

    def _evaluate(self, expression: Expression) -> object:
        match expression:
            case Constant(value=value):
                return value
            case Variable(name=name):
                return self.variables[name]
            case Lookup(at=at, of=of, key=key):
                return _look_up(self._evaluate(of), self._evaluate(key), at)


def _look_up(holder: object, key: object, at: Span) -> object:
    fields = _fields(holder)
    if fields is not None:
        if isinstance(key, str | int) and str(key) in fields:
            return fields[str(key)]
        raise at.error(f"There is no field {as_text(key)!r} here.", suggest(key, fields))
    if not isinstance(holder, list | str):
        raise at.error(f"The value is {as_text(holder)}, which has no parts.", "Read it whole.")
    kind = "list" if isinstance(holder, list) else "text"
    if not isinstance(key, int):
        raise at.error(f"A {kind} has no field {as_text(key)!r}.", "Index it with a whole number.")
    if not -len(holder) <= key < len(holder):
        raise at.error(
            f"There is no item {key} in a {kind} of length {len(holder)}.",
            "Count from 0, or read it whole.",
        )
    return holder[key]


def _fields(value: object) -> dict[str, Any] | None:
    if isinstance(value, SubagentResult | Usage):
        return attrs.asdict(value, recurse=False, filter=attrs.filters.exclude("transcript"))
    if isinstance(value, Captures):
        return vars(value)
    return value if isinstance(value, dict) else None


def as_text(value: object) -> str:
    """Text as it is, and any other value of a program as JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=_fields)


def from_host(value: object, name: str, at: Span) -> object:
    """Copy a Python value as plain data. Of an object, only the public fields come along."""
    import pydantic
    import pydantic_core

    def copy(value: Any, depth: int) -> object:
        if depth > MAX_DEPTH:
            raise ValueError(f"it is more than {MAX_DEPTH} levels deep")
        if isinstance(value, Mapping):
            return {str(key): copy(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [copy(item, depth + 1) for item in value]
        if isinstance(value, pydantic.BaseModel | Captures):
            names = list(vars(value))
        elif dataclasses.is_dataclass(type(value)):
            names = [field.name for field in dataclasses.fields(value)]
        elif attrs.has(type(value)):
            names = list(attrs.fields_dict(type(value)))
        elif isinstance(value, str):
            return str.__str__(value)
        elif isinstance(value, Iterator):
            raise ValueError("reading an iterator would run its code")
        else:
            return pydantic_core.to_jsonable_python(value)
        return copy({n: getattr(value, n) for n in names if not n.startswith("_")}, depth)

    try:
        return copy(value, 0)
    except ValueError as error:
        raise at.error(
            f"The value of {name!r} isn't plain data: {error}.",
            "Pass text, numbers, lists, dicts, dataclasses or Pydantic models.",
        ) from None
