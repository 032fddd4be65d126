"""Request slots: a semaphore that serves the oldest task first.

A task gives its slot up between requests. If it then joined the back of a queue, every task would
advance one step at a time, and under load all would reach their deadlines with none finished.
"""

import heapq
import itertools
from typing import TypeAlias

import trio

Age: TypeAlias = tuple[int, int]
"""When the root of a task's tree began, and then when the task did. Lower is older."""

_clock = itertools.count()


def new_age(parent: Age | None) -> Age:
    now = next(_clock)
    return (parent[0] if parent else now), now


class Slots:
    def __init__(self, count: int) -> None:
        self._free = count
        self._waiting: dict[int, trio.Event] = {}
        self._heap: list[tuple[Age, int]] = []
        """Their tickets, along with those of waits that were cancelled."""

    @trio.lowlevel.enable_ki_protection
    async def acquire(self, age: Age) -> None:
        """If this raises, no slot is held. It lets other tasks run only if it has to wait."""
        await trio.lowlevel.checkpoint_if_cancelled()
        if self._free:
            self._free -= 1
            return
        ticket = next(_clock)
        granted = self._waiting[ticket] = trio.Event()
        heapq.heappush(self._heap, (age, ticket))
        try:
            await granted.wait()
        except BaseException:
            if granted.is_set():
                self.release()
            else:
                self._withdraw(ticket)
            raise

    @trio.lowlevel.enable_ki_protection
    def release(self) -> None:
        while self._heap:
            _, ticket = heapq.heappop(self._heap)
            if ticket in self._waiting:
                self._waiting.pop(ticket).set()
                return
        self._free += 1

    def _withdraw(self, ticket: int) -> None:
        del self._waiting[ticket]
        # Swept only once most are stale, so that a cancelled wait costs O(1) on average.
        if len(self._heap) > 2 * len(self._waiting):
            self._heap = [entry for entry in self._heap if entry[1] in self._waiting]
            heapq.heapify(self._heap)
