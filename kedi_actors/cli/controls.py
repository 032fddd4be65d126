"""The way from a key, on the printer's thread, to a task, on Trio's, and back with the outcome."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

import trio

from kedi_actors.cli.printer import Printer
from kedi_actors.errors import KediError
from kedi_actors.runtime.handle import SubagentTask
from kedi_actors.runtime.runtime import KediRuntime

T = TypeVar("T")

ENDED = "the program has ended"


class Controls:
    def __init__(self, printer: Printer) -> None:
        self._printer = printer
        self._home: tuple[trio.lowlevel.TrioToken, trio.Nursery] | None = None
        self.tasks: dict[str, SubagentTask] = {}
        """By run id, descendants too. Only for the printer's thread."""

    @asynccontextmanager
    async def over(self, runtime: KediRuntime) -> AsyncIterator[None]:
        runtime._state.on_start = lambda run, owner: self._printer.post(
            self.tasks.__setitem__, run.run_id, SubagentTask(run, owner)
        )
        async with trio.open_nursery() as nursery:
            self._home = trio.lowlevel.current_trio_token(), nursery
            try:
                yield
            finally:
                self._home = None

    def do(
        self,
        action: Callable[[], Awaitable[T]],
        done: Callable[[T], object],
        refused: Callable[[str], object],
    ) -> None:
        """Never blocks. One of the two callbacks follows, on the printer."""

        async def act() -> None:
            try:
                self._printer.post(done, await action())
            except KediError as error:
                self._printer.post(refused, str(error))

        def start() -> None:
            if self._home:
                self._home[1].start_soon(act)
            else:
                self._printer.post(refused, ENDED)

        if home := self._home:
            with suppress(trio.RunFinishedError):
                home[0].run_sync_soon(start)
        else:
            refused(ENDED)
