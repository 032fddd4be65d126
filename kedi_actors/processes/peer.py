"""A peer: a subprocess that is spoken to in lines, and that leaves nothing behind."""

import math
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from subprocess import PIPE

import trio

from kedi_actors import text
from kedi_actors.bridge.crossing import post
from kedi_actors.bridge.tracker import detached
from kedi_actors.errors import ProfileError
from kedi_actors.processes.commands import Commands
from kedi_actors.processes.process_tree import STEP_SECONDS, stop_tree

LINE_BYTES = 32 * 1024 * 1024
SHOWN_CHARACTERS = 2000
_KEPT_BYTES = 64 * 1024
_DRAIN_SECONDS = 0.5


class _Daemons:
    """Descendants that left the session and lost their parent. Only a mark leads to them."""

    def __init__(self) -> None:
        self._ended = trio.Event()
        self.commands = Commands(partial(post, trio.lowlevel.current_trio_token(), self._ended.set))

    async def end(self) -> None:
        self.commands.end(STEP_SECONDS)
        with trio.move_on_after(2 * STEP_SECONDS):
            await self._ended.wait()


class Peer:
    def __init__(
        self, process: trio.Process, stopping: trio.Event, daemons: _Daemons | None
    ) -> None:
        self.process, self._daemons = process, daemons
        self.stopping = stopping
        """Set once it has exited or closed a pipe. Setting it stops the peer."""
        self._to_write, self._writes = trio.open_memory_channel[bytes](math.inf)
        self._to_read, self.lines = trio.open_memory_channel[bytes](0)
        """Its output. This ends once its process tree is gone and `last_words` is complete."""
        self._tail, self._fate = b"", ""

    def send(self, line: str) -> None:
        """Queue one line, which no cancellation can cut in half. A dead peer ignores it."""
        with suppress(trio.BrokenResourceError):
            self._to_write.send_nowait(f"{line}\n".encode())

    def note(self, output: bytes) -> None:
        """Count `output` among its last words, as its stderr is."""
        self._tail = (self._tail + output)[-_KEPT_BYTES:]

    def last_words(self, redact: Callable[[str], str] = str) -> str:
        """Why it stopped, if it has, and the end of its stderr."""
        # More is kept than shown, so that the cut can't leave half of a secret unrecognised.
        tail = redact(self._tail.decode(errors="replace")).strip()
        quoted = tail and f"Its output ends: {text.json_line(tail[-SHOWN_CHARACTERS:])}"
        return f"{self._fate} {quoted}".strip()

    @trio.lowlevel.enable_ki_protection
    async def _supervise(self) -> None:
        process = self.process
        assert process.stdout and process.stderr
        # Shielded: the pipes are read to the end, so a peer is never stuck on one as it exits.
        with self._to_read, self._writes, trio.CancelScope(shield=True) as draining:
            async with process.stdout, process.stderr, trio.open_nursery() as readers:
                readers.start_soon(self._read_stderr, process.stderr)
                readers.start_soon(self._read, process.stdout)
                async with trio.open_nursery() as live:
                    live.start_soon(self._write)
                    live.start_soon(self._watch)
                    await self.stopping.wait()
                    live.cancel_scope.cancel()
                if (status := await stop_tree(process)) and not self._fate:
                    self._fate = f"It exited with status {status}."
                if self._daemons:
                    await self._daemons.end()
                draining.relative_deadline = _DRAIN_SECONDS

    @trio.lowlevel.enable_ki_protection
    async def _watch(self) -> None:
        await self.process.wait()
        self.stopping.set()

    @trio.lowlevel.enable_ki_protection
    async def _write(self) -> None:
        assert self.process.stdin
        with suppress(trio.BrokenResourceError):
            async for line in self._writes:
                await self.process.stdin.send_all(line)
        self.stopping.set()

    @trio.lowlevel.enable_ki_protection
    async def _read(self, stdout: trio.abc.ReceiveStream) -> None:
        line = bytearray()
        async for chunk in stdout:
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                with suppress(trio.BrokenResourceError):  # Nobody is listening any more.
                    await self._to_read.send(bytes(line + end))
                line.clear()
            line += rest
            if len(line) > LINE_BYTES:
                self._fate = f"It was stopped for a message over {LINE_BYTES >> 20} MiB."
                break
        self.stopping.set()

    @trio.lowlevel.enable_ki_protection
    async def _read_stderr(self, stderr: trio.abc.ReceiveStream) -> None:
        async for chunk in stderr:
            self.note(bytes(chunk))


@asynccontextmanager
async def open_peer(
    command: Sequence[str],
    *,
    cwd: Path | None,
    env: Mapping[str, str],
    stopping: trio.Event | None = None,
    with_daemons: bool = False,
) -> AsyncIterator[Peer]:
    """On exit, however caused, the process and its children are gone. `env` is all that it gets.

    `with_daemons` adds a mark to that, by which those that have lost their parent are ended too.
    """
    if daemons := _Daemons() if with_daemons else None:
        env = {**env, daemons.commands.mark: "1"}
    try:
        with detached():  # It's this block's to stop, even if a tool's run needed it first.
            process = await trio.lowlevel.open_process(
                list(command),
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                cwd=cwd,
                env=env,
                start_new_session=True,  # One tree to stop, and Ctrl-C is for the host to handle.
            )
    except OSError as error:
        hint = ". Give its arguments separately" if " " in command[0] else ""
        raise ProfileError(f"{error.strerror}: {error.filename!r}{hint}") from None
    peer = Peer(process, trio.Event() if stopping is None else stopping, daemons)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(peer._supervise)
        try:
            yield peer
        finally:
            peer.lines.close()
            peer.stopping.set()
