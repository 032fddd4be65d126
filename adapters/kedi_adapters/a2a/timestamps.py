"""The SDK refuses a whole response for a timestamp with no zone, which is how fasta2a writes them.

Nothing here uses a status's timestamp, so it is taken out before the SDK reads the response.
"""

import json
from collections.abc import AsyncIterator

import httpx2
from a2a.client.transports.http_helpers import parse_sse_stream


async def drop_timestamps(response: httpx2.Response) -> None:
    """A response hook."""
    unpack = response.aiter_bytes
    streamed = response.headers.get("content-type", "").lower().startswith("text/event-stream")

    async def read(chunk_size: int | None = None) -> AsyncIterator[bytes]:
        original = httpx2.Response(200, content=unpack())
        if not streamed:
            yield without_timestamp(await original.aread())
            return
        async for event, data in parse_sse_stream(original):
            lines = without_timestamp(data.encode()).replace(b"\n", b"\ndata: ")
            yield b"event: %b\ndata: %b\n\n" % (event.encode(), lines)

    response.aiter_bytes = read  # type: ignore[method-assign, assignment]


def without_timestamp(body: bytes) -> bytes:
    """Only the task's own status changes. What the agent sends as data may look just like one."""
    try:
        node = whole = json.loads(body)
        for key in ("result", "task", "statusUpdate", "status_update"):
            node = node.get(key) or node
        del node["status"]["timestamp"]
    except (ValueError, RecursionError, AttributeError, LookupError, TypeError):
        return body  # It has none, or is malformed, which the SDK reports.
    return json.dumps(whole).encode()
