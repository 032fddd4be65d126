"""The two sides that an SDK can run on, behind one interface."""

import abc
import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, TypeVar

import trio

from kedi_actors.bridge import job, ledger, loop_hooks
from kedi_actors.log import logger

T = TypeVar("T")

CLOSE_SECONDS = 2


class Side(abc.ABC):
    """A Trio run or an asyncio loop, with the resources that live as long as it does."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Any] = {}
        self._exits = AsyncExitStack()
        self._opening = trio.Lock()

    @abc.abstractmethod
    async def run(self, fn: Callable[[], Awaitable[T]], label: str, *, is_call: bool = False) -> T:
        """From Trio, run `fn` on this side. A call, if it returns, releases what it started."""

    async def keep(self, key: Hashable, resource: AbstractAsyncContextManager[T]) -> T:
        """From Trio, enter `resource` on this side unless `key` is already kept."""
        async with self._opening:
            if key not in self._kept:
                # It outlives whichever attempt asked first, so it isn't that attempt's work.
                charged = ledger.current_ledger.set(None)
                try:
                    self._kept[key] = await self.run(
                        lambda: self._exits.enter_async_context(resource), "opening a resource"
                    )
                finally:
                    ledger.current_ledger.reset(charged)
        return self._kept[key]  # type: ignore[no-any-return]

    def kept(self, key: Hashable) -> Any | None:
        return self._kept.get(key)

    async def aclose(self) -> None:
        """On this side, close what was kept."""
        self._kept.clear()
        try:
            await self._exits.aclose()
        except Exception:
            logger.exception("A client failed to close.")


class TrioSide(Side):
    async def run(self, fn: Callable[[], Awaitable[T]], label: str, *, is_call: bool = False) -> T:
        return await fn()

    async def close_with_the_run(self) -> None:
        try:
            await trio.sleep_forever()
        finally:
            # Shielded because the run is ending; bounded so that it can.
            with trio.move_on_after(CLOSE_SECONDS, shield=True):
                await self.aclose()


class Loop(Side):
    def __init__(self, loop: asyncio.AbstractEventLoop, *, is_bridge: bool = True) -> None:
        super().__init__()
        self._loop = loop
        loop_hooks.install(loop, is_bridge)

    async def run(self, fn: Callable[[], Awaitable[T]], label: str, *, is_call: bool = False) -> T:
        """On cancellation this returns at once, and the ledger lists the job until it ends."""
        return await job.Job[T](self._loop, label, is_call).run(fn)
