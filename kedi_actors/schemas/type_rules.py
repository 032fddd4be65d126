"""Results described by a Python type."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import pydantic

from kedi_actors.errors import ProfileError
from kedi_actors.loaded import is_model_retry
from kedi_actors.schemas.envelope import embed, wrap
from kedi_actors.schemas.mending import ROUNDS, Path, mended
from kedi_actors.schemas.verdicts import Mismatch, Runaway, gist
from kedi_actors.text import shorten

T = TypeVar("T")


def accept(validate: Callable[[str], T], text: str, schema: Any) -> tuple[str, T]:
    """JSON text, mended if need be, and what Pydantic makes of it. Raises `ValidationError`."""
    errors: list[pydantic.ValidationError] = []
    while True:
        try:
            return text, validate(text)
        except pydantic.ValidationError as error:
            errors.append(error)
        better = len(errors) <= ROUNDS and mended(text, schema, _slips(errors[-1], text))
        if not better:
            raise errors[0]
        text = better


def _slips(error: pydantic.ValidationError, text: str) -> Iterator[Path]:
    """Where a string or a null was refused."""
    whole = json.loads(text)
    for each in error.errors(include_url=False):
        if isinstance(refused := each["input"], str | None):
            node, path = whole, []
            for step in each["loc"]:
                # Among the steps are the names of a union's members, which lead nowhere.
                with suppress(LookupError, TypeError):
                    inner = node[step]
                    if isinstance(inner, dict | list) or (
                        inner == refused and not isinstance(node, str)
                    ):
                        node = inner
                        path.append(step)
            if node == refused:
                yield path


class TypeRules:
    def __init__(self, output_type: Any) -> None:
        try:
            self._adapter = pydantic.TypeAdapter[Any](output_type)
            # A default such as `math.inf` has no JSON form, so it is shown by name.
            self.schema = json.loads(json.dumps(self._adapter.json_schema()), parse_constant=str)
        except Exception as error:
            raise ProfileError(
                f"Pydantic can't make a JSON Schema of output_type={output_type!r}. Use a type "
                "such as a model, dataclass or list[str], or pass a JSON Schema as final_schema. "
                f"({gist(error)}.)"
            ) from error
        self.envelope = wrap(self.schema, embed(self.schema))

    async def check(self, result: str) -> tuple[Any, Any]:
        with _verdicts():
            result, output = accept(self._adapter.validate_json, result, self.schema)
        return self.dump(output, json.loads(result)), output

    def dump(self, output: object, written: Any) -> Any:
        # The dump pins down defaults and coercions, but some types don't survive one (secrets,
        # excluded fields, one-way validators). For those, keep what the model sent.
        with suppress(Exception):
            dump = self._adapter.dump_json(output, by_alias=True, round_trip=True, warnings="error")
            if self.load(dump.decode()) == output:
                return json.loads(dump, parse_constant=str)
        return written

    def load(self, result: str) -> object:
        with _verdicts():
            return self._adapter.validate_json(result)


@contextmanager
def _verdicts() -> Iterator[None]:
    try:
        yield
    except pydantic.ValidationError as error:
        raise Mismatch.of((each["loc"], each["msg"]) for each in error.errors()) from None
    except RecursionError:
        raise Runaway("A validator of output_type recursed without end.") from None
    except Exception as error:
        if is_model_retry(error):
            raise Mismatch(shorten(str(error), 2048)) from None
        raise
