"""Keeping many connections open at a cost that doesn't grow with their number.

httpx's pool looks at every connection twice for each request, which at 1,000 agents costs more than
all the rest of a step. So each connection here has a pool to itself, and the idle ones are stacked.
"""

import collections
import time
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

import anyio
import attrs
import httpx2
from pydantic_ai.models import Model

_MOST = 1000
_IDLE_SECONDS = 5
"""These two are as in the pool that Pydantic AI would use."""


def pool_singly(model: Model) -> None:
    """For a model that was just built from its name. A proxy keeps the pool that it has."""
    client: Any = model.provider and model.provider.client
    if type(client._client._transport) is httpx2.AsyncHTTPTransport:
        client._client._transport = Connections()


class Connections(httpx2.AsyncBaseTransport):
    def __init__(self) -> None:
        limits = httpx2.Limits(max_keepalive_connections=1, keepalive_expiry=_IDLE_SECONDS)
        self._new = partial(httpx2.AsyncHTTPTransport, httpx2.create_ssl_context(), limits=limits)
        self._places = anyio.Semaphore(_MOST, fast_acquire=True)
        self._all: set[httpx2.AsyncHTTPTransport] = set()
        self._idle = collections.deque[tuple[float, httpx2.AsyncHTTPTransport]]()
        """With the time when each was last used, and the latest last."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        while self._idle and self._idle[0][0] < time.monotonic() - _IDLE_SECONDS:
            await self._close(self._idle.popleft()[1])
        await self._places.acquire()
        self._all.add(pool := self._idle.pop()[1] if self._idle else self._new())
        try:
            response = await pool.handle_async_request(request)
        except BaseException:
            self._release(pool)
            raise
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Body(response.stream, partial(self._release, pool))
        return response

    async def aclose(self) -> None:
        self._idle.clear()
        while self._all:
            await self._close(next(iter(self._all)))

    async def _close(self, pool: httpx2.AsyncHTTPTransport) -> None:
        self._all.discard(pool)
        await pool.aclose()  # httpx shields this.

    def _release(self, pool: httpx2.AsyncHTTPTransport) -> None:
        self._idle.append((time.monotonic(), pool))
        self._places.release()


@attrs.define
class _Body(httpx2.AsyncByteStream):
    _stream: httpx2.AsyncByteStream
    _release: Callable[[], None] | None

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._stream.__aiter__()

    async def aclose(self) -> None:
        release, self._release = self._release, None
        try:
            await self._stream.aclose()
        finally:
            if release:
                release()
