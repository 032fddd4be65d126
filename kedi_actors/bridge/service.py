"""A service: one lasting resource, held open by a Trio task that is outside every attempt."""

from collections.abc import Callable
from typing import Any

import attrs
import trio

from kedi_actors.errors import ScopeClosed
from kedi_actors.log import logger
from kedi_actors.port import Serve


@attrs.define(eq=False)
class Service:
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
    async def run(self, serve: Serve[Any], on_end: Callable[[], object]) -> None:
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
            on_end()

    def _started(self, offer: object) -> None:
        self._offer = offer
        self._settled.set()
