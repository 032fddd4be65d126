"""Results described by a Python type."""

import json
from contextlib import suppress
from typing import Any

import pydantic

from kedi_actors.errors import ProfileError
from kedi_actors.schemas.envelope import embed, wrap
from kedi_actors.schemas.verdicts import Mismatch, Runaway, gist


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
        output = self.load(result)
        # The dump pins down defaults and coercions, but some types don't survive one (secrets,
        # excluded fields, one-way validators). For those, keep what the model sent.
        with suppress(Exception):
            dump = self._adapter.dump_json(output, by_alias=True, round_trip=True, warnings="error")
            if self.load(dump.decode()) == output:
                return json.loads(dump, parse_constant=str), output
        return json.loads(result), output

    def load(self, result: str) -> object:
        try:
            return self._adapter.validate_json(result)
        except pydantic.ValidationError as error:
            raise Mismatch.of((each["loc"], each["msg"]) for each in error.errors()) from None
        except RecursionError:
            raise Runaway("A validator of output_type recursed without end.") from None
