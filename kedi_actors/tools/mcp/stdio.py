"""The stdio transport.

The SDK's own leaves the children of a server that has exited, reads lines of any length, and can
only pass stderr on to a file.
"""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import PIPE
from typing import Any

import anyio
import trio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from kedi_actors import text
from kedi_actors.errors import ProfileError
from kedi_actors.policy.mcp_server import McpServer, redacted
from kedi_actors.tools.mcp.processes import stop_family

MESSAGE_BYTES = 32 * 1024 * 1024
_KEPT_BYTES = 64 * 1024
_SHOWN_CHARACTERS = 2000
_DRAIN_SECONDS = 0.5

_Incoming = MemoryObjectSendStream[SessionMessage | Exception]
_Outgoing = MemoryObjectReceiveStream[SessionMessage]


class Stdio:
    def __init__(self, server: McpServer, cwd: Path | None) -> None:
        self._server, self._cwd = server, cwd
        self._tail = b""
        self._fate = ""
        self.stopping = trio.Event()

    @property
    def last_words(self) -> str:
        """Why it stopped and the end of its stderr, complete once the streams have closed."""
        if not self.stopping.is_set():
            return ""
        # More is kept than shown, so that the cut can't leave half of a secret unrecognised.
        tail = redacted(self._server, self._tail.decode(errors="replace")).strip()
        quoted = tail and f"Its output ends: {text.json_line(tail[-_SHOWN_CHARACTERS:])}"
        return f"{self._fate} {quoted}".strip()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        """An SDK transport. On exit, however caused, the process and its children are gone."""
        incoming, reads = anyio.create_memory_object_stream[SessionMessage | Exception]()
        writes, outgoing = anyio.create_memory_object_stream[SessionMessage]()
        with incoming, reads, writes, outgoing:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._supervise, await self._spawn(), incoming, outgoing)
                try:
                    yield reads, writes
                finally:
                    self.stopping.set()

    async def _spawn(self) -> trio.Process:
        server = self._server
        try:
            return await trio.lowlevel.open_process(
                [str(server.command), *server.args],
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                cwd=self._cwd,
                env=get_default_environment() | dict(server.env),
                start_new_session=True,  # One group to stop, and Ctrl-C is for the host to handle.
            )
        except OSError as error:
            hint = ". Its arguments go in args" if " " in str(server.command) else ""
            raise ProfileError(f"{error.strerror}: {error.filename!r}{hint}") from None

    @trio.lowlevel.enable_ki_protection
    async def _supervise(
        self, process: trio.Process, incoming: _Incoming, outgoing: _Outgoing
    ) -> None:
        assert process.stdin and process.stdout and process.stderr
        # Shielded: the pipes are read to the end, so a server is never stuck on one as it exits.
        with incoming, outgoing, trio.CancelScope(shield=True) as draining:
            async with process.stdout, process.stderr, trio.open_nursery() as readers:
                readers.start_soon(self._read_stderr, process.stderr)
                readers.start_soon(self._stop_after, self._read, process.stdout, incoming)
                try:
                    async with trio.open_nursery() as live:
                        live.start_soon(self._stop_after, _write, process.stdin, outgoing)
                        live.start_soon(self._stop_after, process.wait)
                        await self.stopping.wait()
                        live.cancel_scope.cancel()
                finally:
                    if status := await stop_family(process):
                        self._fate = self._fate or f"It exited with status {status}."
                    draining.relative_deadline = _DRAIN_SECONDS

    @trio.lowlevel.enable_ki_protection
    async def _stop_after(self, fn: Callable[..., Awaitable[object]], *args: object) -> None:
        with suppress(trio.BrokenResourceError):
            await fn(*args)
        self.stopping.set()

    async def _read(self, stdout: trio.abc.ReceiveStream, incoming: _Incoming) -> None:
        line = bytearray()
        async for chunk in stdout:
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                message = self._parse(line + end)
                line.clear()
                if message:
                    with suppress(anyio.BrokenResourceError):  # The session has already closed.
                        await incoming.send(message)
            line += rest
            if len(line) > MESSAGE_BYTES:
                self._fate = f"It was stopped for a message over {MESSAGE_BYTES >> 20} MiB."
                return

    def _parse(self, line: bytearray) -> SessionMessage | None:
        try:
            # Pydantic's parser refuses the half of a surrogate pair that JavaScript may send.
            message = json.loads(line.decode("utf-8-sig", errors="replace"))
            return SessionMessage(jsonrpc_message_adapter.validate_python(message, by_name=False))
        except (ValueError, RecursionError):  # A banner, or a stray print().
            self._keep(line + b"\n")
            return None

    @trio.lowlevel.enable_ki_protection
    async def _read_stderr(self, stderr: trio.abc.ReceiveStream) -> None:
        async for chunk in stderr:
            self._keep(chunk)

    def _keep(self, output: bytes | bytearray) -> None:
        self._tail = (self._tail + output)[-_KEPT_BYTES:]


async def _write(stdin: trio.abc.SendStream, outgoing: _Outgoing) -> None:
    async for item in outgoing:
        line = item.message.model_dump_json(by_alias=True, exclude_unset=True)
        await stdin.send_all(f"{line}\n".encode())
