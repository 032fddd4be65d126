"""Calling into a Trio run from asyncio, or from another Trio run."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, Generic, TypeVar

import outcome
import sniffio
import trio

from kedi_actors.errors import ScopeClosed

T = TypeVar("T")


def post(token: trio.lowlevel.TrioToken, fn: Callable[..., object], *args: Any) -> None:
    """Run `fn` soon in a Trio run, from any thread. A run that has ended needs no news."""
    with suppress(trio.RunFinishedError):
        token.run_sync_soon(fn, *args)


def post_to_loop(loop: asyncio.AbstractEventLoop, fn: Callable[..., object], *args: Any) -> None:
    """Run `fn` soon on an asyncio loop, from any thread. A closed loop needs no news."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(fn, *args)


class Signal:
    """An event that any thread may set, for the asyncio loop or Trio run that created it."""

    def __init__(self) -> None:
        self._event: asyncio.Event | trio.Event
        self.set: Callable[[], None]
        if sniffio.current_async_library() == "trio":
            token = trio.lowlevel.current_trio_token()
            self._event = trio.Event()
            self.set = lambda: post(token, self._event.set)
        else:
            loop = asyncio.get_running_loop()
            self._event = asyncio.Event()
            self.set = lambda: post_to_loop(loop, self._event.set)

    async def wait(self) -> None:
        await self._event.wait()

    async def outwait(self) -> None:
        """Wait however often the caller is cancelled, and only then let that through."""
        import anyio

        cancelled = None
        # Trio's and AnyIO's cancellation would be raised again at every await; this holds it off.
        with anyio.CancelScope(shield=True):
            while not self._event.is_set():
                try:
                    await self._event.wait()
                except asyncio.CancelledError as error:
                    cancelled = error
        if cancelled:
            raise cancelled


class CrossLoopCall(Generic[T]):
    """One call that runs in a Trio run on behalf of a caller outside it, in the caller's context.

    The caller always outlasts it, so the call is still nested in the caller even though Trio sees
    a system task.
    """

    def __init__(
        self,
        token: trio.lowlevel.TrioToken,
        fn: Callable[[], Awaitable[T]],
        on_end: Callable[[], None] | None = None,
    ) -> None:
        self._token, self._on_end = token, on_end
        self._scope = trio.CancelScope()
        self._ended = Signal()
        self._outcome: outcome.Outcome[T] | None = None
        try:
            token.run_sync_soon(self._spawn, fn, contextvars.copy_context())
        except trio.RunFinishedError:
            self._end()

    async def result(self, undo: Callable[[T], object] | None = None) -> T:
        """Wait for the call. If the caller is cancelled, cancel the call and wait for that."""
        try:
            await self._ended.wait()
        except BaseException:
            try:
                await self.stop()
            finally:
                if undo and isinstance(self._outcome, outcome.Value):
                    post(self._token, undo, self._outcome.value)
            raise
        if self._outcome is None:
            raise ScopeClosed("The event loop that this scope ran on has ended. Open a new scope.")
        return self._outcome.unwrap()

    async def stop(self) -> None:
        post(self._token, self._scope.cancel)
        await self._ended.outwait()

    def _end(self) -> None:
        self._ended.set()
        if self._on_end:
            self._on_end()

    def _spawn(self, fn: Callable[[], Awaitable[T]], context: contextvars.Context) -> None:
        try:
            trio.lowlevel.spawn_system_task(self._run, fn, context=context)
        except RuntimeError:  # The run is ending.
            self._end()

    async def _run(self, fn: Callable[[], Awaitable[T]]) -> None:
        try:
            with self._scope:
                self._outcome = outcome.Value(await fn())
        except Exception as error:
            self._outcome = outcome.Error(error)
        finally:
            self._end()


class CrossLoopContext(Generic[T]):
    """Holds a Trio context manager open in a Trio run, for a caller outside it."""

    def __init__(
        self, token: trio.lowlevel.TrioToken, manager: AbstractAsyncContextManager[T]
    ) -> None:
        self._token, self._manager = token, manager
        self._values: list[T] = []

    async def __aenter__(self) -> T:
        self._entered = Signal()
        self._call = CrossLoopCall(self._token, self._hold, on_end=self._entered.set)
        try:
            await self._entered.wait()
            if not self._values:
                await self._call.result()
        except BaseException:
            await self._call.stop()
            raise
        return self._values.pop()

    async def __aexit__(self, *exception: object) -> None:
        await self._call.stop()

    async def _hold(self) -> None:
        async with self._manager as value:
            self._values.append(value)
            self._entered.set()
            await trio.sleep_forever()
