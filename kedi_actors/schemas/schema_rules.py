"""Results described by a JSON Schema, which may itself have come from a model."""

import json
from typing import Any

from kedi_actors.schemas import cost, isolation, worker
from kedi_actors.schemas.envelope import embed, wrap
from kedi_actors.schemas.verdicts import Mismatch
from kedi_actors.schemas.vetting import reads_as_latest, vet


class SchemaRules:
    def __init__(self, schema: Any) -> None:
        vet(schema)
        embedded = embed(schema) if reads_as_latest(schema) else None
        self.schema = schema
        self.envelope = wrap(schema, embedded)
        self._cheap_size = cost.cheap_size(embedded) if embedded else 0

    async def check(self, result: str) -> tuple[Any, Any]:
        if cost.size(result) <= self._cheap_size:
            problems = worker.problems(self.schema, json.loads(result))
        else:
            problems = await isolation.problems(self.schema, result)
        if problems:
            raise Mismatch.of(problems)
        return json.loads(result), self.load(result)

    def load(self, result: str) -> object:
        return json.loads(result)
