"""An attempt: one revision's work, and everything that it starts."""

import functools
import signal
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol

import trio

from kedi_actors.actors.mailbox import Mailbox
from kedi_actors.bridge.ledger import Ledger, Work, current_ledger, nothing
from kedi_actors.bridge.service import Serve, Service
from kedi_actors.errors import KediError
from kedi_actors.loop.attempt_view import Fence, Stop
from kedi_actors.schemas import Checked


class Supervisor(Protocol):
    """The task, as its attempt knows it."""

    def complete(self, result: Checked) -> None: ...
    def fail(self, error: KediError) -> None: ...
    def crash(self, error: BaseException) -> None: ...
    def keep(self, serve: Serve[Any]) -> Service: ...
    def deadline_paused(self) -> AbstractContextManager[None]: ...
    def check_joined(self) -> None: ...


class Attempt:
    """Its nursery holds the adapter call and the tool calls. See `loop.attempt_view`.

    Work on threads, asyncio and processes can't be held in a nursery. So every piece of work also
    has a line in the ledger, which is what a teardown waits on, and how it names what didn't stop.
    """

    # Class attributes, so that an attempt pays only for those that it comes to need.
    stop: Stop | None = None
    inherited: Ledger | None = None
    """What descendants left running when they ended in `CleanupTimeout`."""
    unconfirmed: tuple[str, ...] = ()
    closed = _is_cancelled = False
    _nursery: trio.Nursery | None = None
    _verdict: trio.Event | None = None
    _forced: bool | None = None

    def __init__(self, run_id: str, revision: int, mailbox: Mailbox, supervisor: Supervisor):
        self.revision, self.mailbox, self._supervisor = revision, mailbox, supervisor
        self.fence = Fence(run_id)
        self.ledger = Ledger(run_id, supervisor.check_joined)

    @trio.lowlevel.enable_ki_protection
    async def run(self, work: Callable[["Attempt"], Awaitable[Checked | None]]) -> None:
        """Returns once all its Trio tasks have ended and its teardown has had its verdict."""
        if not self.fence.cause:
            current_ledger.set(self.ledger)
            async with trio.open_nursery() as self._nursery:
                line, result = self.ledger.begin("the adapter call"), None
                try:
                    result = await work(self)
                except BaseException as error:
                    if is_failure(error) and not self.fence.cause:
                        self._supervisor.crash(error)
                line.end()
                if result:
                    self._supervisor.complete(result)
            self._nursery = None
        if not self.closed:
            self._verdict = trio.Event()
            await self._verdict.wait()

    # For the work that it runs.

    def start_call(self, label: str, run: Callable[..., Awaitable[None]], *args: object) -> None:
        assert self._nursery
        line = self.ledger.begin(label)
        line.of_call = True
        if self.stop:  # Then it may have to be cancelled ahead of the adapter.
            line.cancel = (scope := trio.CancelScope()).cancel
            run = functools.partial(_within, scope, run)
        arguments: tuple[object, ...] = (*args, line.end)
        self._nursery.start_soon(run, *arguments, name=label)

    def fail(self, error: KediError) -> None:
        if not self.fence.cause:
            self._supervisor.fail(error)

    def deadline_paused(self) -> AbstractContextManager[None]:
        return nullcontext() if self.closed else self._supervisor.deadline_paused()

    def keep(self, serve: Serve[Any]) -> Service:
        self.fence.check()
        return self._supervisor.keep(serve)

    @contextmanager
    def native_stop(self, stop: Stop) -> Iterator[None]:
        self.fence.check()
        self.stop = stop
        try:
            yield
        finally:
            self.stop = None

    # For its teardown.

    def spawn(self, fn: Callable[..., Awaitable[None]], *args: object) -> None:
        """Start `fn` in this attempt's nursery and context, whoever the caller is."""
        assert self._nursery
        self._nursery.parent_task.context.copy().run(self._nursery.start_soon, fn, *args)

    def cancel_calls(self) -> None:
        for work in self.ledger:
            if work.of_call:
                work.cancel()

    def cancel(self) -> None:
        if self._nursery and not self._is_cancelled and self.ledger:
            self._is_cancelled = True
            self._nursery.cancel_scope.cancel()

    def force(self) -> bool:
        """The join has missed its bound. Returns whether anything was done about that."""
        if self._forced is None:
            self._forced = any([work.force() for work in self.ledger])  # noqa: C419
        return self._forced and bool(self.ledger)

    def inherit(self, straggler: Work) -> None:
        if self.fence.cause:
            self.ledger.adopt(straggler)
            return
        if self.inherited is None:
            self.inherited = Ledger()
        self.inherited.adopt(straggler)

    def close(self) -> None:
        """The teardown is over. Whatever still runs is no longer listened to."""
        self.closed, self.ledger.on_empty = True, nothing
        del self._supervisor
        if self._verdict is not None:
            self._verdict.set()


@trio.lowlevel.enable_ki_protection
async def _within(scope: trio.CancelScope, run: Callable[..., Awaitable[None]], *args: Any) -> None:
    with scope:
        await run(*args)


def is_failure(error: BaseException) -> bool:
    """False for Trio's cancellation, which has done its job on reaching the top of a task."""
    if isinstance(error, trio.Cancelled):
        return False
    group = BaseExceptionGroup("", [error])
    if group.subgroup(KeyboardInterrupt):
        # Ctrl-C is meant for the application. Raised again here, it goes to the main task.
        signal.raise_signal(signal.SIGINT)
    return group.split(trio.Cancelled)[1] is not None
