"""Results described by a JSON Schema, which may itself have come from a model."""

import json
from typing import Any

from kedi_actors.schemas import cost, isolation, worker
from kedi_actors.schemas.envelope import embed, wrap
from kedi_actors.schemas.verdicts import Mismatch, Problem
from kedi_actors.schemas.vetting import reads_as_latest, vet


class SchemaRules:
    def __init__(self, schema: Any) -> None:
        self._patterns = vet(schema)
        embedded = embed(schema) if reads_as_latest(schema) else None
        self.schema = schema
        self.envelope = wrap(schema, embedded)
        self._cheap_size = cost.cheap_size(embedded) if embedded else 0

    async def problems(self, value: str) -> list[Problem]:
        """What is wrong with this JSON text. Raises `Runaway`."""
        if cost.size(value) <= self._cheap_size:
            return worker.problems(self.schema, json.loads(value))
        return await isolation.problems(self.schema, self._patterns, value)

    async def check(self, result: str) -> tuple[Any, Any]:
        if problems := await self.problems(result):
            raise Mismatch.of(problems)
        return json.loads(result), self.load(result)

    def load(self, result: str) -> object:
        return json.loads(result)
