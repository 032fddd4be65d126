"""A seat: a task's place on the cluster. It keeps its worker for as long as that is healthy."""

from collections.abc import Callable
from typing import Any

import trio

from kedi_actors.port import Answer, Entry, Port
from kedi_adapters.ray.link import Hiring, Link
from kedi_adapters.ray.messages import Brief, Quit, Ready, Stopped
from kedi_adapters.ray.remote_attempt import RemoteAttempt

QUIT_SECONDS = 30


class WorkerLost(Exception):
    finished: tuple[tuple[str, str], ...] = ()
    """The name and the result of each of the task's tool calls that had returned in a worker."""


class Seat:
    """See `kedi_actors.port.Worker`."""

    def __init__(self, hiring: Hiring, brief: Brief) -> None:
        self._hiring, self._brief = hiring, brief
        self._link: Link | None = None
        """Set from the hiring of a worker to its death."""
        self._started = trio.Event()
        self._error: Exception | None = None
        self._attempt: RemoteAttempt | None = None
        self._finished: list[tuple[str, str]] = []
        self._leaving = False

    async def serve(self, offer: Callable[["Seat"], None]) -> None:
        async with trio.open_nursery() as self._nursery:
            offer(self)
            try:
                await trio.sleep_forever()
            finally:
                self._leaving = True
                self._leave_if_idle()

    async def drive(self, port: Port) -> Answer:
        if not (self._attempt and self._attempt.port is port):
            # Waiting for a worker is nothing to clean up, so a redirect doesn't start it over.
            link = self._link or self._hire()
            await self._started.wait()
            if self._error:
                raise self._error
            self._attempt = RemoteAttempt(port, link, self._finished)
        return await self._attempt.drive()

    async def run_tool(self, name: str, entry: Entry, arguments: dict[str, Any]) -> None:
        assert self._attempt
        await self._attempt.run_tool(name, entry, arguments)

    def kill_if_busy(self) -> bool:
        if self._link and (self._leaving or self._is_working()):
            self._link.kill("it didn't stop in time")
            return True
        return False

    def _is_working(self) -> bool:
        return self._attempt is not None and not self._attempt.ended

    def _hire(self) -> Link:
        self._started, self._error = trio.Event(), None
        self._link = Link(self._hear, self._lose)
        self._nursery.start_soon(self._link.run, self._hiring, self._brief, self._bury)
        return self._link

    def _hear(self, message: object) -> None:
        if isinstance(message, Ready):
            if message.failure:
                self._error = message.failure.error()
            self._started.set()
        elif self._attempt and isinstance(message, Stopped):
            # A worker that is being killed is no use to a replacement, so its death is awaited.
            if not self._error:
                self._attempt.end()
                self._leave_if_idle()
        elif self._attempt:
            self._attempt.hear(message)

    def _lose(self, why: str) -> None:
        names = ", ".join(name for name, _ in self._finished) or "none"
        lost = WorkerLost(f"its Ray worker is gone. Tool calls that had finished: {names}. {why}")
        lost.finished = tuple(self._finished)
        self._error = self._error or lost
        self._started.set()
        if self._attempt:
            self._attempt.lose(lost)

    def _bury(self) -> None:
        self._link = None
        if self._attempt:
            self._attempt.end()

    def _leave_if_idle(self) -> None:
        if self._leaving and self._link and not self._is_working():
            if self._started.is_set() and not self._error:
                self._link.send(Quit())
                # For when no teardown is left to bound it.
                self._link.life.deadline = trio.current_time() + QUIT_SECONDS
            else:
                self._link.kill("its task has ended")
