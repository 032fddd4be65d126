"""The relay: a loopback HTTP server that is a harness's only way to the provider.

Claude Code and Codex make requests that no hook or setting holds back, so each waits here until
the runtime has admitted it. The process has only a token for the relay, and no key to show a shell.
"""

import functools
import json
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeAlias

import attrs
import h11
import trio

from kedi_actors.adapter import Request, Turn
from kedi_adapters.provider import Json

Headers: TypeAlias = Iterable[tuple[str, str]]


@attrs.define(eq=False)
class Relayed:
    """An HTTP request from the harness, which waits until it's answered or dropped."""

    target: str
    headers: dict[str, str]
    """Without the token."""
    content: bytes
    _answered: trio.Event = attrs.Factory(trio.Event)
    _answer: tuple[bytes, Headers, int] | None = None

    @functools.cached_property
    def body(self) -> Any:
        return json.loads(self.content)

    @property
    def is_waiting(self) -> bool:
        return not self._answered.is_set()

    def answer(self, content: bytes, headers: Headers = (), status: int = 200) -> None:
        self._answer = content, headers, status
        self._answered.set()

    def stream(self, events: Iterable[Json], headers: Headers = ()) -> None:
        content = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events)
        self.answer(content.encode(), [*headers, ("content-type", "text/event-stream")])

    def drop(self) -> None:
        """Hang up, unless it has been answered."""
        self._answered.set()


def offered_tools(body: Json, request: Request, turn: Turn) -> Json:
    """A harness is told of every tool at its start, but some are offered only on need."""
    later = {spec.name for spec in turn.run.tools} - {spec.name for spec in request.tools}
    kept = [tool for tool in body.get("tools") or () if tool.get("name") not in later]
    return {"tools": kept} if body.get("tools") else {}


@attrs.frozen
class Relay:
    _receive: Callable[[Relayed], None]
    token: str = attrs.field(factory=secrets.token_hex, repr=False)
    """Other users of the machine can reach the port, and mustn't reach the provider by it."""

    async def start(self, nursery: trio.Nursery) -> int:
        """Serve until `nursery` is cancelled. Returns the port."""
        [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
        nursery.start_soon(trio.serve_listeners, self._serve, [listener])
        port: int = listener.socket.getsockname()[1]
        return port

    async def _serve(self, stream: trio.SocketStream) -> None:
        http = h11.Connection(h11.SERVER)
        with suppress(trio.BrokenResourceError, h11.RemoteProtocolError, UnicodeDecodeError):
            if request := await self._read(http, stream):
                self._receive(request)
                await request._answered.wait()
                if request._answer:
                    await _write(http, stream, *request._answer)

    async def _read(self, http: h11.Connection, stream: trio.SocketStream) -> Relayed | None:
        target, headers, content = "", {}, bytearray()
        while True:
            match event := http.next_event():
                case h11.NEED_DATA:
                    http.receive_data(await stream.receive_some())
                case h11.Request():
                    target = event.target.decode()
                    headers = {name.decode(): value.decode() for name, value in event.headers}
                    bearer = headers.pop("authorization", "").removeprefix("Bearer ")
                    offered = headers.pop("x-api-key", bearer)
                    if not secrets.compare_digest(offered.encode(), self.token.encode()):
                        return None
                case h11.Data():
                    content += event.data
                case h11.EndOfMessage():
                    return Relayed(target, headers, bytes(content))
                case _:
                    return None


async def _write(
    http: h11.Connection, stream: trio.SocketStream, content: bytes, headers: Headers, status: int
) -> None:
    framing = [("content-length", str(len(content))), ("connection", "close")]
    head = http.send(h11.Response(status_code=status, headers=[*headers, *framing]))
    await stream.send_all(head + http.send(h11.Data(content)) + http.send(h11.EndOfMessage()))
