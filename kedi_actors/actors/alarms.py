"""Alarms: every deadline in one Trio run, kept by one system task.

That task is outside every nursery that a teardown joins, so it rings on time whatever is stuck.
Nearly all alarms are cleared long before they are due, so clearing one only forgets it: the task
wakes once for nothing, which is cheaper than telling it.
"""

import math
from typing import Protocol

import trio


class Sleeper(Protocol):
    def ring(self) -> None: ...


class Alarms:
    def __init__(self) -> None:
        self._due: dict[Sleeper, float] = {}
        self._nap = trio.CancelScope()

    def set(self, sleeper: Sleeper, when: float) -> None:
        self._due[sleeper] = when
        if when < self._nap.deadline:
            self._nap.deadline = when

    def clear(self, sleeper: Sleeper) -> None:
        self._due.pop(sleeper, None)
        if self._nap.shield and not self._due:
            self._nap.cancel()

    async def _keep(self) -> None:
        try:
            while True:
                await self._ring_next(shield=False)
        finally:
            # The run is ending. Shielded because the teardowns that this causes need their bounds.
            while self._due:
                await self._ring_next(shield=True)

    async def _ring_next(self, shield: bool) -> None:
        soonest = min(self._due.values(), default=math.inf)
        with trio.CancelScope(deadline=soonest, shield=shield) as self._nap:
            await trio.sleep_forever()
        now = trio.current_time()
        for sleeper in [each for each, when in self._due.items() if when <= now]:
            if self._due.get(sleeper, math.inf) <= now:  # One may have moved another's.
                del self._due[sleeper]
                sleeper.ring()


_alarms: trio.lowlevel.RunVar[Alarms | None] = trio.lowlevel.RunVar("kedi_alarms", None)


def alarms() -> Alarms:
    if (found := _alarms.get()) is None:
        _alarms.set(found := Alarms())
        trio.lowlevel.spawn_system_task(found._keep)
    return found
