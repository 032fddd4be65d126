"""A tool's arguments, checked against a JSON Schema that somebody else wrote."""

import json
from collections.abc import Mapping
from typing import Any

from kedi_actors.errors import ProfileError
from kedi_actors.schemas.answers import MAX_DEPTH, MAX_VALUES
from kedi_actors.schemas.output import snapshot
from kedi_actors.schemas.schema_rules import SchemaRules
from kedi_actors.schemas.values import flaws
from kedi_actors.schemas.verdicts import Mismatch, Runaway


class ArgumentRules:
    """Has the limits of a `final_schema`, and its safety: nothing is fetched, nothing freezes."""

    def __init__(self, schema: object) -> None:
        """Raises `ProfileError` if nothing could be checked against `schema`."""
        try:
            self._rules = SchemaRules(json.loads(snapshot(schema)))
        except ProfileError as error:
            raise ProfileError(_reworded(error)) from None

    async def check(self, written: Mapping[str, Any] | str) -> dict[str, Any]:
        """The arguments as plain JSON. Raises `Mismatch`."""
        try:
            value = json.loads(written.strip() or "{}") if isinstance(written, str) else {**written}
        except (ValueError, RecursionError) as error:
            raise Mismatch(f"arguments: not JSON ({error})") from None
        if not isinstance(value, dict):
            raise Mismatch("arguments: must be an object")
        if flaw := next(flaws(value, max_depth=MAX_DEPTH, max_values=MAX_VALUES), None):
            raise Mismatch.of([flaw], root="arguments")
        try:
            problems = await self._rules.problems(json.dumps(value))
        except Runaway as error:
            raise Mismatch(_reworded(error)) from None
        if problems:
            raise Mismatch.of(problems, root="arguments")
        return value


def _reworded(error: Exception) -> str:
    """The problem alone. Its remedy is for a schema's author, who isn't there to read it."""
    return str(error).partition(". ")[0].replace("final_schema", "inputSchema") + "."
