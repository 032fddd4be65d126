"""A function's parameters as a JSON Schema, and a model's arguments checked against them."""

import inspect
import json
import sys
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, get_origin, get_type_hints

import pydantic
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from kedi_actors.errors import ProfileError
from kedi_actors.redaction import redact
from kedi_actors.schemas import Mismatch, gist
from kedi_actors.schemas.arguments import as_object
from kedi_actors.schemas.type_rules import accept
from kedi_actors.tools.declaration import layers


class BadArguments(Exception):
    """Its text tells the model what to correct."""


class _Untitled(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Signature:
    def __init__(self, name: str, fn: Callable[..., Any], *, skip: int = 0) -> None:
        self._name = name
        try:
            self._parameters = _offered(fn)[skip:]
            hints = _hints(fn, self._parameters)
            # Fields are numbered because a parameter may have any name, even one of pydantic's.
            fields = {f"p{i}": _field(p, hints[p.name]) for i, p in enumerate(self._parameters)}
            self._model = pydantic.create_model(name, __config__={"extra": "forbid"}, **fields)
            schema = self._model.model_json_schema(schema_generator=_Untitled)
            # A default such as `math.inf` has no JSON form, so it is shown by name.
            self.schema: dict[str, Any] = json.loads(json.dumps(schema), parse_constant=str)
        except Exception as error:
            raise ProfileError(f"Tool {name!r} can't be offered: {_diagnose(error)}") from error
        del self.schema["title"]
        positional = [p.name for p in self._parameters if p.kind is p.POSITIONAL_ONLY]
        self.call = partial(_call, fn, positional)
        """Calls the function with what `parse` gave."""

    def parse(self, arguments: Mapping[str, Any] | str) -> dict[str, Any]:
        """Every parameter's value, as the function will get it."""
        return self.read(arguments)[1]

    def read(self, arguments: Mapping[str, Any] | str) -> tuple[dict[str, Any], dict[str, Any]]:
        """The JSON that was accepted, with a model's slips undone, and what `parse` gives."""
        try:
            source = json.dumps(as_object(arguments, self.schema))
            source, values = accept(self._model.model_validate_json, source, self.schema)
        except Mismatch as error:
            raise BadArguments(f"Invalid arguments for {self._name}: {error}") from None
        except pydantic.ValidationError as error:
            problems = "; ".join(
                f"{'.'.join(map(str, problem['loc'])) or 'arguments'}: {redact(problem['msg'])}"
                for problem in error.errors()[:10]
            )
            raise BadArguments(f"Invalid arguments for {self._name}: {problems}") from None
        return json.loads(source), {
            # pydantic copies a default, where Python would pass the very object.
            p.name: value
            if field in values.model_fields_set or isinstance(p.default, FieldInfo)
            else p.default
            for p, (field, value) in zip(self._parameters, values, strict=True)
        }


def _call(fn: Callable[..., Any], positional: list[str], arguments: Mapping[str, Any]) -> Any:
    named = dict(arguments)
    return fn(*[named.pop(name) for name in positional], **named)


def _offered(fn: Callable[..., Any]) -> list[inspect.Parameter]:
    """The parameters that are the model's to fill in. What a partial has bound is not."""
    parameters = inspect.signature(fn).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if parameters and not named:
        raise ProfileError(
            "it takes only *args or **kwargs. Name its parameters, or if it is a decorator's "
            "wrapper, give that @functools.wraps."
        )
    if named and named[0].name == "self":
        raise ProfileError("it takes `self`. Pass the method of an instance, not of the class.")
    bound = {name for layer in layers(fn) if isinstance(layer, partial) for name in layer.keywords}
    return [p for p in named if p.name not in bound]


def _hints(fn: Callable[..., Any], parameters: list[inspect.Parameter]) -> dict[str, Any]:
    """Resolve these annotations only, as the others may name what only a type checker imports."""
    written = layers(fn)[-1]
    names = getattr(written, "__globals__", None) or vars(sys.modules[written.__module__])
    hints = {p.name: Any if p.annotation is p.empty else p.annotation for p in parameters}
    return get_type_hints(SimpleNamespace(__annotations__=hints), names, include_extras=True)


def _field(parameter: inspect.Parameter, hint: Any) -> Any:
    notes = hint.__metadata__ if get_origin(hint) is Annotated else ()
    for note in notes:
        if isinstance(note, str):
            hint = Annotated[hint, pydantic.Field(description=note)]
    if parameter.default is None:  # People write `limit: int = None`, and models then send null.
        hint = hint if notes else hint | None
    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[hint, pydantic.Field(alias=parameter.name)], default


def _diagnose(error: Exception) -> str:
    match error:
        case ProfileError():
            return str(error)
        case NameError():
            return (
                f"its annotations use {error.name!r}, which its module doesn't have at run time. "
                "Define or import that at the top level, outside `if TYPE_CHECKING`."
            )
    return (
        f"{gist(error)}. Give its parameters types that can be written as JSON, and bind any "
        "others with functools.partial."
    )
