"""The iterator behind `as_completed`."""

from collections.abc import Iterable
from typing import Self

import trio

from kedi_actors.actors.mailbox import Inbox
from kedi_actors.actors.owner import Owner
from kedi_actors.actors.task import Task
from kedi_actors.runtime.handle import SubagentTask


class Completions:
    """Not a generator, so there is nothing to close if the loop over it ends early."""

    def __init__(self, owner: Owner, inbox: Inbox, jobs: Iterable[SubagentTask]) -> None:
        self._owner, self._inbox = owner, inbox
        self._running = {job._task for job in jobs}
        self._ended: list[Task] = []
        """Not yet handed out, the first to end last."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SubagentTask:
        self._owner.check_open()
        await self._owner.host.call(self._wait_for_an_ending)
        if not self._ended:
            raise StopAsyncIteration
        # Taken only after the last await, so a cancelled step loses no handle.
        return SubagentTask(self._ended.pop())

    async def _wait_for_an_ending(self) -> None:
        await trio.lowlevel.checkpoint()
        while self._running and not self._ended:
            if ended := [task for task in self._running if task.done.is_set()]:
                self._running.difference_update(ended)
                self._ended = sorted(ended, key=lambda task: -task.ended_as)
            else:
                await self._inbox.news()
