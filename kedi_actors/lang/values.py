"""The values of a running program. They are only ever data, so reading one runs no code."""

import dataclasses
import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from kedi_actors.lang.captures import REQUEST, Captures
from kedi_actors.lang.expressions import Constant, Expression, Lookup, Variable
from kedi_actors.lang.span import Span
from kedi_actors.lang.templates import Capture, Template
from kedi_actors.policy.graph import suggest
from kedi_actors.result import SubagentResult

MAX_DEPTH = 64
MAX_CHARACTERS = 32_000_000


@attrs.define
class Values:
    variables: dict[str, object]
    _written: list[int] = attrs.Factory(lambda: [0])
    """One count, which all branches share."""

    def branch(self) -> "Values":
        return attrs.evolve(self, variables=dict(self.variables))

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
            self._written[0] += len(pieces[-1])
            if self._written[0] > MAX_CHARACTERS:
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
    if not isinstance(holder, list | tuple | str):
        raise at.error(f"The value is {as_text(holder)}, which has no parts.", "Read it whole.")
    kind = "text" if isinstance(holder, str) else "list"
    if not isinstance(key, int):
        raise at.error(f"A {kind} has no field {as_text(key)!r}.", "Index it with a whole number.")
    if not -len(holder) <= key < len(holder):
        raise at.error(
            f"There is no item {key} in a {kind} of length {len(holder)}.",
            "Count from 0, or read it whole.",
        )
    return holder[key]


def _fields(value: Any) -> dict[str, Any] | None:
    """None for a value that has none. Of an object, only the public fields count."""
    import pydantic

    if isinstance(value, Mapping):
        return {str(key): item for key, item in value.items()}
    if isinstance(value, pydantic.BaseModel | Captures):
        names = list(vars(value))
    elif dataclasses.is_dataclass(type(value)):
        names = [field.name for field in dataclasses.fields(value)]
    elif attrs.has(type(value)):
        names = list(attrs.fields_dict(type(value)))
    else:
        return None
    if isinstance(value, SubagentResult):
        names.remove("transcript")
    return {name: getattr(value, name) for name in names if not name.startswith("_")}


def _plain(value: object, levels: float) -> object:
    import pydantic_core

    if levels < 0:
        raise ValueError(f"it is more than {MAX_DEPTH} levels deep")
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item, levels - 1) for item in value]
    if (fields := _fields(value)) is not None:
        return {name: _plain(item, levels - 1) for name, item in fields.items()}
    if isinstance(value, Iterator):
        raise ValueError("reading an iterator would run its code")
    return pydantic_core.to_jsonable_python(value)


def as_text(value: object) -> str:
    """Text as it is, and any other value of a program as JSON."""
    data = _plain(value, math.inf)
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)


def from_host(value: object, name: str, at: Span) -> object:
    """Copy a Python value as plain data."""
    try:
        return _plain(value, MAX_DEPTH)
    except ValueError as error:
        raise at.error(
            f"The value of {name!r} isn't plain data: {error}.",
            "Pass text, numbers, lists, dicts, dataclasses or Pydantic models.",
        ) from None
