"""The relay: a loopback HTTP server at which Codex's requests wait for a turn to answer them."""

import json
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress

import attrs
import h11
import trio

from kedi_adapters.codex.rpc import Json


@attrs.define(eq=False)
class Request:
    path: str
    headers: dict[str, str]
    body: Json
    _answered: trio.Event = attrs.Factory(trio.Event)
    _answer: tuple[bytes, Iterable[tuple[str, str]]] | None = None

    @property
    def is_waiting(self) -> bool:
        return not self._answered.is_set()

    def answer(self, content: bytes, headers: Iterable[tuple[str, str]] = ()) -> None:
        self._answer = content, headers
        self._answered.set()

    def drop(self) -> None:
        """Hang up, unless it has been answered. Codex then sends nothing and runs nothing."""
        self._answered.set()


@attrs.frozen
class Relay:
    _receive: Callable[[Request], None]
    token: str = attrs.Factory(secrets.token_urlsafe)
    """Other users of the machine can reach the port, and mustn't reach the provider by it."""

    async def start(self, nursery: trio.Nursery) -> int:
        [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
        nursery.start_soon(trio.serve_listeners, self._serve, [listener])
        port: int = listener.socket.getsockname()[1]
        return port

    async def _serve(self, stream: trio.SocketStream) -> None:
        http = h11.Connection(h11.SERVER)
        with suppress(trio.BrokenResourceError, h11.RemoteProtocolError, ValueError):
            if request := await self._read(http, stream):
                self._receive(request)
                await request._answered.wait()
                if request._answer:
                    await _write(http, stream, *request._answer)

    async def _read(self, http: h11.Connection, stream: trio.SocketStream) -> Request | None:
        path, headers, body = "", {}, bytearray()
        while True:
            match event := http.next_event():
                case h11.NEED_DATA:
                    http.receive_data(await stream.receive_some())
                case h11.Request():
                    path = event.target.decode()
                    headers = {name.decode(): value.decode() for name, value in event.headers}
                    offered = headers.pop("authorization", "").encode()
                    if not secrets.compare_digest(offered, f"Bearer {self.token}".encode()):
                        return None
                case h11.Data():
                    body += event.data
                case h11.EndOfMessage():
                    return Request(path, headers, json.loads(body))
                case _:
                    return None


async def _write(
    http: h11.Connection,
    stream: trio.SocketStream,
    content: bytes,
    headers: Iterable[tuple[str, str]],
) -> None:
    framing = [("content-length", str(len(content))), ("connection", "close")]
    head = http.send(h11.Response(status_code=200, headers=[*headers, *framing]))
    await stream.send_all(head + http.send(h11.Data(content)) + http.send(h11.EndOfMessage()))
