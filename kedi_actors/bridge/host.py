"""The host: the application's event loop, with the Trio run and asyncio loop that serve it.

A Trio host is its own home and gets an asyncio loop on first need. An asyncio host is its own
loop and gets a Trio run on a thread. Either way the pair lasts as long as the host's run.
"""

import asyncio
import contextvars
import functools
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, Literal, TypeAlias, TypeVar

import sniffio
import trio

from kedi_actors.bridge import hooks, loops
from kedi_actors.bridge.crossing import CrossLoopCall, CrossLoopContext, Signal, post
from kedi_actors.bridge.sides import CLOSE_SECONDS, Loop, Side, TrioSide
from kedi_actors.bridge.trio_thread import TrioThread

T = TypeVar("T")

Library: TypeAlias = Literal["trio", "asyncio"]


class Host:
    def __init__(
        self, library: Library, token: trio.lowlevel.TrioToken, loop: Loop | loops.Bridge
    ) -> None:
        hooks.install()
        self.library = library
        self.token = token
        self._loop: Loop | loops.Bridge | None = loop
        self._loop_ready = trio.Event()

    # From any side.

    def at_home(self) -> bool:
        return (
            sniffio.current_async_library() == "trio"
            and trio.lowlevel.current_trio_token() is self.token
        )

    def call(
        self, fn: Callable[..., Awaitable[T]], *args: Any, undo: Callable[[T], object] | None = None
    ) -> Awaitable[T]:
        """Await a Trio function at home. Cancellation reaches it, and waits for it to end.

        From afar, cancellation can land after it has returned. `undo` then gets its value.
        """
        # Not `async def`, which would add a frame to every parked task.
        return fn(*args) if self.at_home() else self._call_from_afar(fn, args, undo)

    async def _call_from_afar(
        self, fn: Callable[..., Awaitable[T]], args: Any, undo: Callable[[T], object] | None
    ) -> T:
        return await CrossLoopCall(self.token, functools.partial(fn, *args)).result(undo)

    def tell(self, fn: Callable[..., object], *args: Any) -> None:
        """Run a plain function at home, ahead of any later `tell` or `call` by this caller."""
        if self.at_home():
            fn(*args)
        else:
            post(self.token, fn, *args)

    def enter(self, manager: AbstractAsyncContextManager[T]) -> AbstractAsyncContextManager[T]:
        """Hold a Trio context manager open at home. The exit can't be cancelled."""
        return manager if self.at_home() else CrossLoopContext(self.token, manager)

    # From home only.

    async def side(self, library: Library) -> Side:
        """The Trio run or the asyncio loop, whichever `library` needs."""
        if library == "trio":
            return _trio_side()
        if isinstance(self._loop, str):
            loops.start(self._loop, self._set_loop)
            self._loop = None
        while not isinstance(self._loop, Loop):
            await self._loop_ready.wait()
        return self._loop

    def _set_loop(self, loop: Loop) -> None:
        self._loop = loop
        self._loop_ready.set()


current_host: contextvars.ContextVar[Host] = contextvars.ContextVar("kedi_host")
"""Set inside every attempt, so that whatever it opens shares its home."""

_trio_hosts: trio.lowlevel.RunVar[dict[loops.Bridge, Host]] = trio.lowlevel.RunVar("kedi_hosts")
_trio_sides: trio.lowlevel.RunVar[TrioSide | None] = trio.lowlevel.RunVar("kedi_side", None)
_asyncio_hosts: dict[asyncio.AbstractEventLoop, "_Companion"] = {}


def find_host(bridge: loops.Bridge) -> Host:
    """The host of the calling coroutine. `bridge` matters only if that is a Trio run."""
    if host := current_host.get(None):
        return host
    if sniffio.current_async_library() == "asyncio":
        loop = asyncio.get_running_loop()
        return (_asyncio_hosts.get(loop) or _Companion(loop)).host
    hosts = _trio_hosts.get({})
    if bridge not in hosts:
        hosts[bridge] = Host("trio", trio.lowlevel.current_trio_token(), bridge)
        _trio_hosts.set(hosts)
    return hosts[bridge]


def _trio_side() -> TrioSide:
    side = _trio_sides.get()
    if side is None:
        _trio_sides.set(side := TrioSide())
        trio.lowlevel.spawn_system_task(side.close_with_the_run)
    return side


class _Companion:
    """The Trio run beside an asyncio host."""

    def __init__(self, raw: asyncio.AbstractEventLoop) -> None:
        for other in list(_asyncio_hosts.values()):
            if other._raw.is_closed():  # Closed without the usual shutdown.
                other._stop()
        self._raw: asyncio.AbstractEventLoop = raw
        self._loop = Loop(raw, is_bridge=False)
        self._stopped = Signal()
        self._thread = TrioThread("kedi-trio", self._stopped.set)
        self.host = Host("asyncio", self._thread.token, self._loop)
        # asyncio has no shutdown hook, but it does close the async generators that have started.
        self._hook = self._until_shutdown()
        with suppress(StopIteration):
            self._hook.asend(None).send(None)
        _asyncio_hosts[raw] = self

    def _stop(self) -> None:
        _asyncio_hosts.pop(self._raw, None)
        self._thread.stop()

    async def _until_shutdown(self) -> AsyncGenerator[None]:
        try:
            yield
        finally:
            self._stop()
            if not self._raw.is_closed():
                with suppress(TimeoutError):
                    async with asyncio.timeout(2 * CLOSE_SECONDS):
                        await self._stopped.wait()
                        await self._loop.aclose()
