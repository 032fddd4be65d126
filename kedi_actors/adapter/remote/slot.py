"""A task's worker slot, and the life of each worker in it, up to its confirmed death."""

import pickle
from collections.abc import Awaitable, Callable
from contextlib import suppress

import attrs
import trio

from kedi_actors import text
from kedi_actors.adapter.remote.attempt import Outbox, RemoteAttempt
from kedi_actors.adapter.remote.messages import Link, Pack
from kedi_actors.bridge.host import current_host
from kedi_actors.bridge.ledger import Work
from kedi_actors.errors import ProfileError, describe
from kedi_actors.loop.turn import Turn, ends_of

QUIT_SECONDS = DEATH_SECONDS = 30
"""For when no teardown is left to bound these."""
ABORT_SECONDS = 0.5
MAX_STARTS = 3


class WorkerLost(Exception):
    finished: tuple[tuple[str, str], ...] = ()
    """The name and the result of each of the task's tool calls that had returned in a worker."""


@attrs.define(eq=False)
class WorkerSlot:
    """The task's lasting resource. It keeps its worker for as long as that is healthy."""

    _finished: list[tuple[str, str]] = attrs.Factory(list)
    _worker: "_Worker | None" = None
    _nursery: trio.Nursery = attrs.field(init=False)

    @classmethod
    async def run(cls, turn: Turn, start: Callable[[], Awaitable[Link]], pack: Pack) -> None:
        _, calls, backing = ends_of(turn)
        service = backing.keep(cls()._serve)
        self: WorkerSlot = await service.offered()
        worker = self._worker
        if not (worker and (attempt := worker.attempt) and attempt.calls is calls):
            attempt = await self._begin(turn, service.work, start, pack)
        await attempt.drive(turn)

    async def _begin(
        self, turn: Turn, work: Work, start: Callable[[], Awaitable[Link]], pack: Pack
    ) -> RemoteAttempt:
        """A cluster goes on placing workers on a dead node until it notices the death.

        Nothing of the task has run in a worker that is lost that early, so another takes its place.
        """
        starts = 0
        while True:
            if (worker := self._worker) is None or worker.dead or worker.was_lost_unused:
                deps = _pack_deps(ends_of(turn)[1].deps if turn.setup.bodies else None, pack)
                outbox = Outbox(pack)
                outbox.put("load", turn.connection, deps, current_host.get().library)
                worker = self._worker = _Worker(outbox, self._finished)
                self._nursery.start_soon(worker.run, start)
                work.force, starts = worker.force, starts + 1
            try:
                return await worker.begin(turn)
            except WorkerLost:
                if not worker.was_lost_unused or starts == MAX_STARTS:
                    raise

    async def _serve(self, offer: Callable[["WorkerSlot"], None]) -> None:
        async with trio.open_nursery() as self._nursery:
            offer(self)
            try:
                await trio.sleep_forever()
            finally:
                if self._worker:
                    self._worker.task_ended.set()


def _pack_deps(deps: object, pack: Pack) -> bytes:
    try:
        return pack(deps)
    except Exception as error:
        raise ProfileError(
            f"Its tools run in a worker, and its deps can't be pickled: {describe(error)}. A "
            "subagent has the deps of its parent, even if its own tools never read them. Put plain "
            "values in deps, and have tools open their own clients, files and locks, or run this "
            "profile without a worker."
        ) from error


class _Worker:
    attempt: RemoteAttempt | None = None
    dead = False
    _error: Exception | None = None
    _listening = False

    def __init__(self, outbox: Outbox, finished: list[tuple[str, str]]) -> None:
        self._outbox, self._finished, self._life = outbox, finished, trio.CancelScope()
        self.task_ended, self._ready, self._silent = trio.Event(), trio.Event(), trio.Event()

    @property
    def was_lost_unused(self) -> bool:
        return isinstance(self._error, WorkerLost) and self.attempt is None

    async def begin(self, turn: Turn) -> RemoteAttempt:
        # Waiting for a worker is nothing to clean up, so a redirect doesn't start it over.
        await self._ready.wait()
        if self._error:
            raise self._error
        self.attempt = RemoteAttempt(turn, self._outbox, self._finished)
        self.attempt.work.force = self.force
        return self.attempt

    def force(self) -> bool:
        self._lose("It didn't stop in time.")
        return True

    @trio.lowlevel.enable_ki_protection
    async def run(self, start: Callable[[], Awaitable[Link]]) -> None:
        # Shielded because a worker ends only through `_life`, and the waits after that are bounded.
        with trio.CancelScope(shield=True):
            try:
                link = await start()
            except Exception as error:
                self._lose(describe(error))
                self.dead = True
                return
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._pump, self._write, link)
                nursery.start_soon(self._pump, self._read, link)
                with self._life:
                    await self._live()
                self._lose("Its task has ended.")
                if self._listening and not self._silent.is_set():
                    self._outbox.put("abort")
                    with trio.move_on_after(ABORT_SECONDS):
                        await self._silent.wait()
                # If its death can't be confirmed, its attempt's line stays in the ledger.
                with trio.move_on_after(DEATH_SECONDS), suppress(Exception):
                    await link.kill()
                    self.dead = True
                    if self.attempt:
                        self.attempt.end()
                nursery.cancel_scope.cancel()

    async def _live(self) -> None:
        await self.task_ended.wait()
        if self.attempt:
            await self.attempt.ended.wait()
        if self._ready.is_set():
            self._outbox.put("quit")
            await trio.sleep(QUIT_SECONDS)

    @trio.lowlevel.enable_ki_protection
    async def _pump(self, pump: Callable[[Link], Awaitable[None]], link: Link) -> None:
        try:
            await pump(link)
        except Exception as error:
            self._lose(describe(error))
        self._silent.set()

    async def _write(self, link: Link) -> None:
        while True:
            await link.send(await self._outbox.take_all())
            self._listening = True

    async def _read(self, link: Link) -> None:
        while True:
            for packed in await link.receive():
                match pickle.loads(packed):
                    case "done", why:
                        return self._lose(why)
                    case "ready", failure:
                        self._error = failure.error() if failure else self._error
                        self._ready.set()
                    # One that is being killed is no use to a replacement, so its death is awaited.
                    case ("stopped",) if self.attempt and not self._error:
                        self.attempt.end()
                    case message if self.attempt:
                        self.attempt.hear(message)

    def _lose(self, why: str) -> None:
        self._life.cancel()
        if not self._error:
            names = ", ".join(name for name, _ in self._finished) or "none"
            why = text.shorten(" ".join(why.split()), 2000)
            lost = WorkerLost(f"its worker is gone. Tool calls that had finished: {names}. {why}")
            lost.finished, self._error = tuple(self._finished), lost
            self._ready.set()
            if self.attempt:
                self.attempt.hear(("returned", lost))
