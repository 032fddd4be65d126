"""A function's parameters as a JSON Schema, and a model's arguments checked against them."""

import inspect
import json
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import pydantic
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from kedi_actors.errors import ProfileError, describe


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
            self._parameters = list(inspect.signature(fn, eval_str=True).parameters.values())[skip:]
            # Fields are numbered because a parameter may have any name, even one of pydantic's.
            fields = {f"p{index}": _field(p) for index, p in enumerate(self._parameters)}
            self._model = pydantic.create_model(name, __config__={"extra": "forbid"}, **fields)
            self.schema = self._model.model_json_schema(schema_generator=_Untitled)
        except Exception as error:
            raise ProfileError(
                f"Tool {name!r} has a signature that a model can't fill in: {describe(error)}\n"
                "Give it named parameters whose types can be written as JSON."
            ) from error
        del self.schema["title"]

    def parse(self, arguments: Mapping[str, Any] | str) -> dict[str, Any]:
        """Every parameter's value, as the function will get it."""
        source = arguments if isinstance(arguments, str) else json.dumps(dict(arguments))
        try:
            values = self._model.model_validate_json(source.strip() or "{}")
        except pydantic.ValidationError as error:
            problems = "; ".join(
                f"{'.'.join(map(str, problem['loc'])) or 'arguments'}: {problem['msg']}"
                for problem in error.errors()[:10]
            )
            raise BadArguments(f"Invalid arguments for {self._name}: {problems}") from None
        return {
            # pydantic copies a default, where Python would pass the very object.
            p.name: value
            if field in values.model_fields_set or isinstance(p.default, FieldInfo)
            else p.default
            for p, (field, value) in zip(self._parameters, values, strict=True)
        }


def _field(parameter: inspect.Parameter) -> Any:
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise TypeError(f"{parameter.name!r} is {parameter.kind.description}")
    annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[annotation, pydantic.Field(alias=parameter.name)], default
