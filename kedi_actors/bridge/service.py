"""Services: lasting resources, each held open by a Trio task that is outside every attempt.

A task may have one of its own, such as its backend's process. Others are shared by a runtime's
tasks, such as an MCP server. Those start on first need and stop when the last lease ends. Each open
scope holds a lease, and so does `async with runtime`.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager
from typing import Any, TypeAlias, TypeVar

import attrs
import trio

from kedi_actors.bridge.ledger import Work
from kedi_actors.errors import ScopeClosed
from kedi_actors.log import logger

T = TypeVar("T")

Serve: TypeAlias = Callable[[Callable[[T], None]], Awaitable[None]]
"""Passes what it offers to its argument, then runs until cancelled. Its cleanup must be bounded."""


@attrs.define(eq=False)
class Service:
    work: Work
    """Its line for a ledger, which ends when it has."""
    # Shielded because it's stopped by whoever holds it, and only once nothing can be using it.
    scope: trio.CancelScope = attrs.Factory(lambda: trio.CancelScope(shield=True))
    ended: trio.Event = attrs.Factory(trio.Event)
    _settled: trio.Event = attrs.Factory(trio.Event)
    _offer: Any = None
    _error: Exception | None = None

    async def offered(self) -> Any:
        await self._settled.wait()
        if self._error:
            raise self._error
        return self._offer

    @trio.lowlevel.enable_ki_protection
    async def run(self, serve: Serve[Any], on_end: Callable[[], object] | None) -> None:
        error: Exception = ScopeClosed("A server was stopped before it had started.")
        try:
            with self.scope:
                await serve(self._started)
        except Exception as raised:
            error = raised
            if self._settled.is_set():
                logger.exception("A server or worker failed.")
        finally:
            if not self._settled.is_set():
                self._error = error
                self._settled.set()
            self.ended.set()
            if on_end:
                on_end()
            self.work.end()

    def _started(self, offer: object) -> None:
        self._offer = offer
        self._settled.set()


@attrs.define
class Services:
    _leases: int = 0
    _running: dict[Hashable, Service] = attrs.Factory(dict)

    @asynccontextmanager
    @trio.lowlevel.enable_ki_protection
    async def lease(self) -> AsyncIterator[None]:
        self._leases += 1
        try:
            yield
        finally:
            self._leases -= 1
            if not self._leases and self._running:
                await self._stop(list(self._running.values()))

    async def get(self, key: Hashable, serve: Serve[T]) -> T:
        """What the service for `key` offers. One that has ended or failed is started again."""
        while (service := self._running.get(key)) and service.scope.cancel_called:
            await service.ended.wait()
        if not self._leases:  # A straggler is asking, and nobody would stop what it started.
            raise ScopeClosed("The scope has closed, and its servers and workers with it.")
        if service is None:
            service = self._running[key] = Service(Work("", "a server"))
            service.scope.shield = False  # A system task must also end with its Trio run.
            trio.lowlevel.spawn_system_task(service.run, serve, lambda: self._running.pop(key))
        offer: T = await service.offered()
        return offer

    async def _stop(self, services: list[Service]) -> None:
        for service in services:
            service.scope.cancel()
        # Shielded so that no process outlives the scope. Each service bounds its own cleanup.
        with trio.CancelScope(shield=True):
            for service in services:
                await service.ended.wait()
