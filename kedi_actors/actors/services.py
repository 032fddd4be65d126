"""Services: what a runtime's tasks share and no attempt may own, such as a server process.

A service starts on first need, in a Trio task outside every attempt, so no teardown touches it. It
stops when the last lease ends. Each open scope holds one, and so does `async with runtime`.
"""

import contextvars
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager
from typing import Any, TypeAlias, TypeVar

import attrs
import trio

from kedi_actors.errors import ScopeClosed
from kedi_actors.log import logger

T = TypeVar("T")

Serve: TypeAlias = Callable[[Callable[[T], None]], Awaitable[None]]
"""Passes what it offers to its argument, then runs until cancelled. Its cleanup must be bounded."""


@attrs.define(eq=False)
class _Service:
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    settled: trio.Event = attrs.Factory(trio.Event)
    ended: trio.Event = attrs.Factory(trio.Event)
    offer: Any = None
    error: Exception | None = None

    def started(self, offer: object) -> None:
        self.offer = offer
        self.settled.set()


@attrs.define
class Services:
    _leases: int = 0
    _running: dict[Hashable, _Service] = attrs.Factory(dict)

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
            service = self._running[key] = _Service()
            trio.lowlevel.spawn_system_task(
                self._run, key, service, serve, context=contextvars.Context()
            )
        await service.settled.wait()
        if service.error:
            raise service.error
        offer: T = service.offer
        return offer

    async def _run(self, key: Hashable, service: _Service, serve: Serve[Any]) -> None:
        try:
            with service.scope:
                await serve(service.started)
        except Exception as error:
            if service.settled.is_set():
                logger.exception("A shared server or worker failed.")
            else:
                service.error = error
        finally:
            del self._running[key]
            if not service.settled.is_set() and not service.error:
                service.error = ScopeClosed("The scope closed before its server had started.")
            service.settled.set()
            service.ended.set()

    async def _stop(self, services: list[_Service]) -> None:
        for service in services:
            service.scope.cancel()
        # Shielded so that no process outlives the scope. Each service bounds its own cleanup.
        with trio.CancelScope(shield=True):
            for service in services:
                await service.ended.wait()
