"""The harness: one Claude Code process, which the driver takes from one request to the next."""

import json
import math
import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import httpx2
import trio
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, HookMatcher

from kedi_actors.port import Port
from kedi_actors.processes.peer import Peer, open_peer
from kedi_adapters.claude.launch import NEVER_SECONDS, SERVER, Launch
from kedi_adapters.claude.session import Session, text_blocks
from kedi_adapters.claude.shutdown import shut_down
from kedi_adapters.claude.tools import Tools
from kedi_adapters.claude.transport import Transport
from kedi_adapters.relay import Relay, Request

PATIENCE_SECONDS = 50.0  # Less than the SDK gives the start, since its error has no stderr.
LONGEST_COMMAND_SECONDS = 600

Steps = tuple[trio.MemorySendChannel[Request | None], trio.MemoryReceiveChannel[Request | None]]


class Harness:
    def __init__(self, peer: Peer, tools: Tools, steps: Steps) -> None:
        self.tools, self._peer = tools, peer
        self._offer, self._steps = steps
        self._transport = Transport(peer)
        self._queued, self._released = trio.Event(), trio.Event()
        self._heard = trio.current_time()
        self._stopping = False
        hold = [HookMatcher(hooks=[self._hold], timeout=NEVER_SECONDS)]
        gate = [HookMatcher(hooks=[tools.gate], timeout=NEVER_SECONDS, on_failure="block")]
        hooks: Any = {"PreToolUse": gate, "PostToolBatch": hold, "Stop": hold}
        options = ClaudeAgentOptions(
            hooks=hooks,
            mcp_servers={SERVER: {"type": "sdk", "name": SERVER, "instance": tools.server}},
            verbatim_prompts=True,
        )
        self._client = ClaudeSDKClient(options, self._transport)

    async def next_step(self) -> Request | None:
        """Its next request, or None if a hook holds it at a boundary until `go_on`."""
        while True:
            with trio.move_on_after(PATIENCE_SECONDS / 10):
                return await self._steps.receive()
            if self.tools.waited_for:
                self._heard = trio.current_time()
            allowance = PATIENCE_SECONDS + (LONGEST_COMMAND_SECONDS if self.tools.running else 0)
            if trio.current_time() - self._heard > allowance:
                raise self._failure("stopped responding")

    def answer(self, request: Request, response: httpx2.Response) -> None:
        self._heard = trio.current_time()
        kind = "text/event-stream" if response.is_success else "application/json"
        request.answer(response.content, [("content-type", kind)], response.status_code)

    async def go_on(self, texts: Sequence[str]) -> None:
        """Have the next request carry `texts`. A hook's own output would be cut short."""

        async def prompt() -> AsyncIterator[dict[str, Any]]:
            message = {"role": "user", "content": text_blocks(texts)}
            yield {"type": "user", "message": message, "uuid": str(uuid4())}

        if texts:
            self._queued = trio.Event()
            with self._patiently():
                await self._client.query(prompt())
                await self._queued.wait()
        self._heard = trio.current_time()
        self._released.set()

    async def _hold(self, *_: object) -> Any:
        self._released = trio.Event()
        self._offer.send_nowait(None)
        await self._released.wait()
        return {}

    @contextmanager
    def _patiently(self) -> Iterator[None]:
        with trio.move_on_after(PATIENCE_SECONDS) as waited:
            yield
        if waited.cancelled_caught:
            raise self._failure("stopped responding")

    def _failure(self, what: str) -> RuntimeError:
        return RuntimeError(f"Claude Code {what}. {self._peer.last_words()}".rstrip())

    @trio.lowlevel.enable_ki_protection
    async def _read(self) -> None:
        # Shielded so that a result already in the pipe isn't lost. `_stop` ends the lines.
        with trio.CancelScope(shield=True):
            async for line in self._peer.lines:
                self._heard = trio.current_time()
                try:
                    frame = json.loads(line)
                except ValueError:
                    self._peer.note(line + b"\n")
                else:
                    self._take(frame)
        if not self._stopping:
            raise self._failure("ended unexpectedly")

    def _take(self, frame: Any) -> None:
        match frame:
            case {"type": "control_request" | "control_response" | "control_cancel_request"}:
                self._transport.frames.send_nowait(frame)
            case {"type": "command_lifecycle", "state": "queued"}:
                self._queued.set()
            case {"type": "user", "message": {"content": [*blocks]}}:
                for block in blocks:
                    # It blames the user for a call that was cut off. The journal knows better.
                    cut_off = self._stopping and block.get("is_error")
                    if block["type"] == "tool_result" and not cut_off:
                        self.tools.ended(block)
            case {"type": "result", "is_error": True} if not self._stopping:
                said = frame.get("result") or " ".join(frame.get("errors", ()))
                raise self._failure(f"gave up: {said.rstrip('.')}")

    async def _stop(self) -> None:
        self._stopping = True
        # Shielded because a stop is usually a cancellation. Each step is bounded.
        with trio.CancelScope(shield=True):
            await shut_down(self._peer.process)
            await self._client.disconnect()


@asynccontextmanager
async def open_harness(launch: Launch, port: Port, session: Session) -> AsyncIterator[Harness]:
    """On exit, however caused, the process, its commands and its files are gone."""
    with tempfile.TemporaryDirectory(prefix="kedi-", ignore_cleanup_errors=True) as scratch:
        confinement = await launch.confine(port, Path(scratch).resolve())  # noqa: ASYNC240
        tools = Tools(port, launch.settings, confinement)
        command = launch.prepare(session, confinement, tools.builtins, bool(port.output_schema))
        offer, _ = steps = trio.open_memory_channel[Request | None](math.inf)

        def receive(request: Request) -> None:
            if request.target.partition("?")[0] == "/v1/messages" and request.body.get("stream"):
                offer.send_nowait(request)
            else:  # Not part of the conversation, such as a count of tokens.
                request.answer(b"", status=404)

        relay = Relay(receive)
        async with trio.open_nursery() as serving:
            env = launch.environment(confinement, await relay.start(serving), relay.token)
            async with (
                open_peer(command, cwd=port.cwd, env=env) as peer,
                trio.open_nursery() as nursery,
            ):
                harness = Harness(peer, tools, steps)
                nursery.start_soon(harness._read)
                try:
                    with harness._patiently():
                        await harness._client.connect()
                    yield harness
                finally:
                    await harness._stop()
            serving.cancel_scope.cancel()
