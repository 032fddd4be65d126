"""A run queue: starts that wait for their turn. Until then they have no Trio task or deadline."""

import collections
from typing import Protocol

import attrs


class Queued(Protocol):
    def begin(self) -> None: ...


@attrs.define(eq=False)
class RunQueue:
    _limit: float
    _running: set[Queued] = attrs.Factory(set)
    _waiting: collections.OrderedDict[Queued, None] = attrs.Factory(collections.OrderedDict)

    def enter(self, job: Queued) -> None:
        self._waiting[job] = None
        self._advance()

    def leave(self, job: Queued) -> None:
        self._waiting.pop(job, None)
        self._running.discard(job)
        self._advance()

    def set_limit(self, limit: float) -> None:
        self._limit = limit
        self._advance()

    def _advance(self) -> None:
        while self._waiting and len(self._running) < self._limit:
            job, _ = self._waiting.popitem(last=False)
            self._running.add(job)
            job.begin()
