"""Services: what a runtime's tasks share and no attempt may own, such as a server process.

A service starts on first need, in a Trio task outside every attempt, so no teardown touches it. It
stops when the last lease ends. Each open scope holds one, and so does `async with runtime`.
"""

from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from typing import TypeVar

import attrs
import trio

from kedi_actors.bridge.service import Service
from kedi_actors.errors import ScopeClosed
from kedi_actors.port import Serve

T = TypeVar("T")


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
            service = self._running[key] = Service()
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
