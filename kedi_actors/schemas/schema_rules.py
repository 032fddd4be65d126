"""Results described by a JSON Schema, which may itself have come from a model."""

import json
from typing import Any

from kedi_actors.schemas import cost, isolation, worker
from kedi_actors.schemas.envelope import embed, wrap
from kedi_actors.schemas.mending import ROUNDS, Path, mended
from kedi_actors.schemas.verdicts import Mismatch, Problem
from kedi_actors.schemas.vetting import reads_as_latest, vet


class SchemaRules:
    def __init__(self, schema: Any) -> None:
        self._patterns = vet(schema)
        embedded = embed(schema) if reads_as_latest(schema) else None
        self.schema = schema
        self.envelope = wrap(schema, embedded)
        self._cheap_size = cost.cheap_size(embedded) if embedded else 0

    async def accept(self, text: str, root: str) -> str:
        """This JSON text, mended if need be. Raises `Mismatch` or `Runaway`."""
        problems, slips = await self._judge(text)
        if not problems:
            return text
        for _ in range(ROUNDS):
            if (better := mended(text, self.schema, slips)) is None:
                break
            remaining, slips = await self._judge(text := better)
            if not remaining:
                return text
        raise Mismatch.of(problems, root)

    async def _judge(self, text: str) -> tuple[list[Problem], list[Path]]:
        if cost.size(text) <= self._cheap_size:
            return worker.judge(self.schema, json.loads(text))
        return await isolation.judge(self.schema, self._patterns, text)

    async def check(self, result: str) -> tuple[Any, Any]:
        result = await self.accept(result, "final_result")
        return json.loads(result), self.load(result)

    def dump(self, output: object, written: Any) -> Any:
        return output

    def load(self, result: str) -> object:
        return json.loads(result)
