"""The relay: Claude Code's only way to the provider, on a loopback port.

Claude Code asks again by itself after a 400, a 404 or an empty answer, with no hook before the
request and no setting against it. So each request waits here until the driver has admitted it.
The process holds only a pass to this relay, so it has no provider key to show to a shell.
"""

import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import attrs
import h11
import trio

_FORWARDED = (b"anthropic-", b"content-type", b"user-agent", b"x-app")


@attrs.define
class Request:
    target: str
    headers: list[tuple[bytes, bytes]]
    body: bytes
    _answered: trio.Event = attrs.Factory(trio.Event)
    _answer: tuple[int, bytes] = (404, b"")

    def answer(self, status: int, body: bytes) -> None:
        self._answer = status, body
        self._answered.set()


@attrs.frozen
class Relay:
    url: str
    key: str
    _offer: Callable[[Request], None]

    async def _serve(self, stream: trio.SocketStream) -> None:
        http = h11.Connection(h11.SERVER)
        with suppress(h11.ProtocolError, trio.BrokenResourceError):  # The client has gone.
            status, body = await self._respond(http, stream)
            kind = "text/event-stream" if status == 200 else "application/json"
            headers = [("content-type", kind), ("connection", "close")]
            head = h11.Response(status_code=status, headers=headers)
            for event in (head, h11.Data(body), h11.EndOfMessage()):
                await stream.send_all(http.send(event) or b"")

    async def _respond(self, http: h11.Connection, stream: trio.SocketStream) -> tuple[int, bytes]:
        head = await _next_event(http, stream)
        if not isinstance(head, h11.Request) or not secrets.compare_digest(
            dict(head.headers).get(b"x-api-key", b""), self.key.encode()
        ):
            return 401, b""
        body = bytearray()
        while isinstance(event := await _next_event(http, stream), h11.Data):
            body += event.data
        if (head.method, head.target.partition(b"?")[0]) != (b"POST", b"/v1/messages"):
            return 404, b""
        headers = [(name, value) for name, value in head.headers if name.startswith(_FORWARDED)]
        request = Request(head.target.decode(), headers, bytes(body))
        self._offer(request)
        await request._answered.wait()
        return request._answer


async def _next_event(http: h11.Connection, stream: trio.SocketStream) -> object:
    while (event := http.next_event()) is h11.NEED_DATA:
        http.receive_data(await stream.receive_some())
    return event


@asynccontextmanager
async def open_relay(offer: Callable[[Request], None]) -> AsyncIterator[Relay]:
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}"
    relay = Relay(url, secrets.token_hex(), offer)
    async with listener, trio.open_nursery() as nursery:
        nursery.start_soon(trio.serve_listeners, relay._serve, [listener])
        yield relay
        nursery.cancel_scope.cancel()
