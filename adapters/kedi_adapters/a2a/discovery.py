"""From a URL to a client that talks to that origin and no other."""

from collections.abc import AsyncIterator, Mapping

import httpx2
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.utils.constants import TransportProtocol

from kedi_adapters.a2a.timestamps import drop_timestamps

CONNECT_SECONDS = 30.0
RESPONSE_BYTES = 32 * 1024 * 1024
_BINDINGS: list[str] = [TransportProtocol.JSONRPC, TransportProtocol.HTTP_JSON]


def http_client(headers: Mapping[str, str]) -> httpx2.AsyncClient:
    """It keeps no idle connection, so it needs no closing and a cancel never meets a stale one."""
    return httpx2.AsyncClient(
        headers={name: value.strip() for name, value in headers.items()},
        timeout=httpx2.Timeout(CONNECT_SECONDS, read=None),  # Silence is the deadline's to limit.
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
        follow_redirects=False,
        event_hooks={"response": [_cap, drop_timestamps]},
    )


async def discover(http: httpx2.AsyncClient, url: str) -> Client:
    resolver = A2ACardResolver(http, url, "") if url.endswith(".json") else None
    card = await (resolver or A2ACardResolver(http, url)).get_agent_card()
    offered = list(card.supported_interfaces)
    usable = [
        interface
        for interface in offered
        if interface.protocol_binding in _BINDINGS and _origin(interface.url) == _origin(url)
    ]
    if not usable:
        listed = ", ".join(f"{i.protocol_binding} at {i.url}" for i in offered) or "nothing"
        raise ValueError(
            f"its card offers {listed}, but only JSONRPC or HTTP+JSON at the origin of url is "
            "used. Correct the card, or if you trust that address, give it as url."
        )
    del card.supported_interfaces[:]
    card.supported_interfaces.extend(usable)
    # Without `polling`, an agent that doesn't stream would name its task only once it had ended.
    polling = not card.capabilities.streaming
    config = ClientConfig(httpx_client=http, supported_protocol_bindings=_BINDINGS, polling=polling)
    return ClientFactory(config).create(card)


def _origin(url: str) -> tuple[str, str, int | None]:
    parsed = httpx2.URL(url)
    return parsed.scheme, parsed.host, parsed.port


async def _cap(response: httpx2.Response) -> None:
    """The SDK reads a response of any size."""
    unpack = response.aiter_bytes

    async def capped(chunk_size: int | None = None) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in unpack(chunk_size):
            if (size := size + len(chunk)) > RESPONSE_BYTES:
                raise httpx2.RequestError(f"a response is over {RESPONSE_BYTES >> 20} MiB")
            yield chunk

    response.aiter_bytes = capped  # type: ignore[method-assign, assignment]
