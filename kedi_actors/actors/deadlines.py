"""Every task's next deadline in one Trio run, kept by one system task.

That task is outside every nursery that a teardown joins, so it's on time whatever is stuck, and a
task needs no cancel scope of its own for this. Nearly all deadlines are cleared long before they
are due, so clearing one only forgets it: waking once for nothing is cheaper than being told.
"""

import heapq
import math
from typing import Protocol

import trio


class Timed(Protocol):
    def on_deadline(self) -> None: ...


class Deadlines:
    def __init__(self) -> None:
        self._due: dict[int, tuple[float, Timed]] = {}
        self._heap: list[tuple[float, int]] = []
        """With stale entries, which hold no reference and so keep nothing alive."""
        self._sleep = trio.CancelScope()

    def set(self, timed: Timed, when: float) -> None:
        """Replace its deadline. At infinity, it has none."""
        if when == math.inf:
            self._due.pop(id(timed), None)
            if self._sleep.shield and not self._due:
                self._sleep.cancel()
            return
        if (due := self._due.get(key := id(timed))) and due[0] == when:
            return
        self._due[key] = when, timed
        heapq.heappush(self._heap, (when, key))
        if len(self._heap) > 2 * len(self._due) + 100:
            self._heap = sorted((due, key) for key, (due, _) in self._due.items())
        if when < self._sleep.deadline:
            self._sleep.deadline = when

    async def _keep(self) -> None:
        try:
            while True:
                await self._wait_for_next(shield=False)
        finally:
            # The run is ending. Shielded because the teardowns that this causes need their bounds.
            while self._due:
                await self._wait_for_next(shield=True)

    async def _wait_for_next(self, shield: bool) -> None:
        soonest = self._heap[0][0] if self._heap else math.inf
        with trio.CancelScope(deadline=soonest, shield=shield) as self._sleep:
            await trio.sleep_forever()
        now = trio.current_time()
        while self._heap and self._heap[0][0] <= now:
            when, key = heapq.heappop(self._heap)
            if key in self._due and self._due[key][0] == when:
                self._due.pop(key)[1].on_deadline()


_deadlines = trio.lowlevel.RunVar[Deadlines | None]("kedi_deadlines", None)


def deadlines() -> Deadlines:
    if (found := _deadlines.get()) is None:
        _deadlines.set(found := Deadlines())
        trio.lowlevel.spawn_system_task(found._keep)
    return found
