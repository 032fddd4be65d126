"""The streamable HTTP transport: the SDK's, on a client with this runtime's limits."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Self

import httpx2
from mcp.client.streamable_http import streamable_http_client

from kedi_actors.bridge.threads import run_in_thread
from kedi_actors.policy.mcp_server import McpServer

MESSAGE_BYTES = 32 * 1024 * 1024

CONNECT_SECONDS = 30.0


async def open_http(server: McpServer) -> AbstractAsyncContextManager[Any]:
    # Building a client reads the system's certificates.
    client = await run_in_thread(lambda: _client(server), "an HTTP client", charged=False)
    return _transport(str(server.url), client)


def _client(server: McpServer) -> httpx2.AsyncClient:
    headers = {name: value.strip() for name, value in server.headers.items()}
    return httpx2.AsyncClient(
        headers={"Accept-Encoding": "identity"} | headers,  # So that bytes counted are bytes kept.
        # A call's time is its task's to limit, and one task's calls mustn't queue behind another's.
        timeout=httpx2.Timeout(CONNECT_SECONDS, read=None),
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
        event_hooks={"response": [_inspect]},
    )


@asynccontextmanager
async def _transport(url: str, client: httpx2.AsyncClient) -> AsyncIterator[Any]:
    async with (
        client,
        streamable_http_client(
            url,
            http_client=client,
            max_sse_event_size=MESSAGE_BYTES,
            keep_open_on_network_error=True,  # One request's failure is that request's alone.
        ) as streams,
    ):
        yield streams


async def _inspect(response: httpx2.Response) -> None:
    if response.status_code in (401, 403):  # The SDK wouldn't say which error it was.
        raise httpx2.RequestError(f"HTTP {response.status_code} {response.reason_phrase}")
    if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Bounded(response.stream)


class _Bounded(httpx2.AsyncByteStream):
    """The SDK limits the size of an event, but not of a plain response."""

    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream, self._chunks, self._size = stream, aiter(stream), 0

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        chunk = await anext(self._chunks)
        self._size += len(chunk)
        if self._size > MESSAGE_BYTES:
            raise httpx2.RequestError(f"a message is over {MESSAGE_BYTES >> 20} MiB")
        return chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
