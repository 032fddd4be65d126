"""A tool's arguments: read from what a model wrote, and checked against somebody's JSON Schema."""

import json
from collections.abc import Mapping
from typing import Any

import pydantic_core

from kedi_actors import text
from kedi_actors.errors import ProfileError
from kedi_actors.schemas.mending import decoded
from kedi_actors.schemas.output import snapshot
from kedi_actors.schemas.values import MAX_DEPTH, MAX_VALUES, flaws
from kedi_actors.schemas.verdicts import Mismatch, Runaway


def as_object(written: Mapping[str, Any] | str, schema: Any = None) -> dict[str, Any]:
    """The object that a model meant. No other code parses arguments. Raises `Mismatch`.

    A value that isn't an object is the argument of a tool that needs just one.
    """
    if not isinstance(written, str):
        return dict(written)
    try:
        value = pydantic_core.from_json(text.clean(written).strip() or "null")
    except ValueError as error:
        raise Mismatch(f"arguments: Invalid JSON: {error}") from None
    if isinstance(meant := decoded(value), dict):
        return meant
    known = schema if isinstance(schema, dict) else {}
    required = known.get("required")
    if value in (None, "") or (value == [] and not required):
        return {}
    names = list(
        required if required and isinstance(required, list) else known.get("properties", ())
    )
    if len(names) != 1:
        raise Mismatch("arguments: must be an object")
    return {names[0]: value}


class ArgumentRules:
    """Has the limits of a `final_schema`, and its safety: nothing is fetched, nothing freezes."""

    def __init__(self, schema: object) -> None:
        """Raises `ProfileError` if nothing could be checked against `schema`."""
        from kedi_actors.schemas.schema_rules import SchemaRules  # jsonschema is slow to load.

        try:
            self._rules = SchemaRules(json.loads(snapshot(schema)))
        except ProfileError as error:
            raise ProfileError(_reworded(error)) from None

    async def check(self, written: Mapping[str, Any] | str) -> dict[str, Any]:
        """The arguments as plain JSON. Raises `Mismatch`."""
        value = as_object(written, self._rules.schema)
        if flaw := next(flaws(value, max_depth=MAX_DEPTH, max_values=MAX_VALUES), None):
            raise Mismatch.of([flaw], root="arguments")
        try:
            return dict(json.loads(await self._rules.accept(json.dumps(value), "arguments")))
        except Runaway as error:
            raise Mismatch(_reworded(error)) from None


def _reworded(error: Exception) -> str:
    """The problem alone. Its remedy is for a schema's author, who isn't there to read it."""
    return str(error).partition(". ")[0].replace("final_schema", "inputSchema") + "."
