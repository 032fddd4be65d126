"""Keeping the order that a model wrote, for a harness that asks for a reply's calls in any order.

The first call to be asked for brings its neighbours with it, and they run as one batch.
"""

import itertools
from collections.abc import Sequence

import attrs
import trio

from kedi_actors.adapter import ToolCall, ToolResult, Turn


@attrs.define
class _Batch:
    calls: list[ToolCall]
    results: list[ToolResult] | None = None
    lock: trio.Lock = attrs.Factory(trio.Lock)


@attrs.define
class WrittenOrder:
    _turn: Turn
    _batches: dict[str, _Batch] = attrs.Factory(dict)

    def __contains__(self, call_id: str) -> bool:
        return call_id in self._batches

    def expect(self, calls: Sequence[ToolCall]) -> None:
        """Take a reply's calls. No batch reaches across a call that the harness runs itself."""
        self._batches.clear()
        names = {spec.name for spec in self._turn.run.tools}
        for ours, neighbours in itertools.groupby(calls, lambda call: call.name in names):
            if ours:
                batch = _Batch(list(neighbours))
                self._batches |= {call.id: batch for call in batch.calls}

    async def run(self, call_id: str) -> ToolResult:
        batch = self._batches[call_id]
        async with batch.lock:
            batch.results = batch.results or await self._turn.run_calls(batch.calls)
        return batch.results[[call.id for call in batch.calls].index(call_id)]

    async def finish(self) -> None:
        """Run those that the harness never asked for. Only the runtime judges their arguments."""
        for call_id in self._batches:
            await self.run(call_id)
        self._batches.clear()
