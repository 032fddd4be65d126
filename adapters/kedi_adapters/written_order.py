"""Keeping the order that a model wrote, for a harness that asks for a reply's calls in any order.

The first call to be asked for brings its neighbours with it, and they go to the port as one batch.
"""

import itertools
from collections.abc import Sequence

import anyio
import attrs

from kedi_actors.port import Port, ToolCall, ToolResult


@attrs.define
class _Batch:
    calls: list[ToolCall]
    ended: anyio.Event | None = None


@attrs.define
class WrittenOrder:
    _port: Port
    _batches: dict[str, _Batch] = attrs.Factory(dict)

    def expect(self, calls: Sequence[ToolCall]) -> None:
        """Take a reply's calls. No batch reaches across a call that the harness runs itself."""
        self._batches.clear()
        if len({call.id for call in calls}) < len(calls):  # They couldn't be told apart.
            return
        names = {spec.name for spec in self._port.tools}
        for ours, neighbours in itertools.groupby(calls, lambda call: call.name in names):
            if ours:
                batch = _Batch(list(neighbours))
                self._batches |= {call.id: batch for call in batch.calls}

    async def run(self, call: ToolCall) -> ToolResult:
        batch = self._batches.pop(call.id, None) or _Batch([call])
        if batch.ended is None:
            batch.ended = anyio.Event()
            try:
                results = await self._port.call_tools(batch.calls)
                return next(result for result in results if result.call_id == call.id)
            finally:
                batch.ended.set()
        await batch.ended.wait()
        [result] = await self._port.results_of([call.id])
        return result
