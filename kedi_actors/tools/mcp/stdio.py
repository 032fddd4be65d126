"""The stdio transport.

The SDK's own leaves the children of a server that has exited, reads lines of any length, and can
only pass stderr on to a file.
"""

import functools
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import trio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from kedi_actors.policy.mcp_server import McpServer, redacted
from kedi_actors.processes.peer import Peer, open_peer


class Stdio:
    def __init__(self, server: McpServer, cwd: Path | None) -> None:
        self._server, self._cwd = server, cwd
        self._peer: Peer | None = None
        self.stopping = trio.Event()

    @property
    def last_words(self) -> str:
        """Why it stopped and the end of its stderr, complete once the streams have closed."""
        if not (self._peer and self.stopping.is_set()):
            return ""
        return self._peer.last_words(functools.partial(redacted, self._server))

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        """An SDK transport. On exit, however caused, the process and its children are gone."""
        command = [str(self._server.command), *self._server.args]
        env = get_default_environment() | dict(self._server.env)
        incoming, reads = anyio.create_memory_object_stream[SessionMessage | Exception]()
        writes, outgoing = anyio.create_memory_object_stream[SessionMessage]()
        with incoming, reads, writes, outgoing:
            async with (
                open_peer(command, cwd=self._cwd, env=env, stopping=self.stopping) as self._peer,
                trio.open_nursery() as pumps,
            ):
                pumps.start_soon(_read, self._peer, incoming)
                pumps.start_soon(_write, self._peer, outgoing)
                yield reads, writes
                pumps.cancel_scope.cancel()


@trio.lowlevel.enable_ki_protection
async def _read(peer: Peer, incoming: MemoryObjectSendStream[SessionMessage | Exception]) -> None:
    with incoming, suppress(anyio.BrokenResourceError):  # The session may close first.
        async for line in peer.lines:
            try:
                # Pydantic's parser refuses the half of a surrogate pair that JavaScript may send.
                data = json.loads(line.decode("utf-8-sig", errors="replace"))
                message = jsonrpc_message_adapter.validate_python(data, by_name=False)
            except (ValueError, RecursionError):  # A banner, or a stray print().
                peer.note(line + b"\n")
            else:
                await incoming.send(SessionMessage(message))


@trio.lowlevel.enable_ki_protection
async def _write(peer: Peer, outgoing: MemoryObjectReceiveStream[SessionMessage]) -> None:
    async for item in outgoing:
        peer.send(item.message.model_dump_json(by_alias=True, exclude_unset=True))
