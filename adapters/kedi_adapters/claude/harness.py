"""The harness: one Claude Code process, which the driver takes from one request to the next."""

import json
import math
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import trio
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, HookMatcher

from kedi_actors.adapter import Message, Peer, Prompt, Turn, open_peer
from kedi_adapters.claude.launch import NEVER_SECONDS, SERVER, Launch
from kedi_adapters.claude.shutdown import shut_down
from kedi_adapters.claude.tools import Tools
from kedi_adapters.claude.transport import Transport
from kedi_adapters.claude.wire import text_blocks
from kedi_adapters.relay import Relay, Relayed

PATIENCE_SECONDS = 50.0  # Less than the SDK gives the start, since its error has no stderr.
LONGEST_COMMAND_SECONDS = 600
_GO_ON = "Go on."  # Only Claude Code reads this, since a request carries the transcript.


class Harness:
    def __init__(
        self, peer: Peer, tools: Tools, requests: trio.MemoryReceiveChannel[Relayed]
    ) -> None:
        self.tools, self._peer, self._requests = tools, peer, requests
        self._transport = Transport(peer)
        self._heard = trio.current_time()
        self._stopping = False
        gate = [HookMatcher(hooks=[tools.gate], timeout=NEVER_SECONDS, on_failure="block")]
        hooks: Any = {"PreToolUse": gate, "Stop": [HookMatcher(hooks=[_block_stop])]}
        options = ClaudeAgentOptions(
            hooks=hooks,
            mcp_servers={SERVER: {"type": "sdk", "name": SERVER, "instance": tools.server}},
            verbatim_prompts=True,
        )
        self._client = ClaudeSDKClient(options, self._transport)

    async def next_request(self) -> Relayed:
        self._heard = trio.current_time()
        while True:
            with trio.move_on_after(PATIENCE_SECONDS / 10):
                return await self._requests.receive()
            if self.tools.waited_for:
                self._heard = trio.current_time()
            allowance = PATIENCE_SECONDS + (LONGEST_COMMAND_SECONDS if self.tools.running else 0)
            if trio.current_time() - self._heard > allowance:
                raise self._failure("stopped responding")

    async def _start(self, texts: Sequence[str]) -> None:
        async def prompt() -> AsyncIterator[dict[str, Any]]:
            message = {"role": "user", "content": text_blocks(texts or [_GO_ON])}
            yield {"type": "user", "message": message, "uuid": str(uuid4())}

        with trio.move_on_after(PATIENCE_SECONDS):
            await self._client.connect()
            return await self._client.query(prompt())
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
            case {"type": "user", "message": {"content": [*blocks]}}:
                for block in blocks:
                    # It blames the user for a call that was cut off. The runtime knows better.
                    cut_off = self._stopping and block.get("is_error")
                    if not cut_off:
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


async def _block_stop(*_: object) -> Any:
    """Claude Code is handed an answer only if input is waiting."""
    return {"decision": "block", "reason": _GO_ON}


@asynccontextmanager
async def open_harness(
    launch: Launch, turn: Turn, messages: Sequence[Message]
) -> AsyncIterator[Harness]:
    """On exit, however caused, the process, its commands and its files are gone."""
    *past, last = messages
    texts = last.texts if isinstance(last, Prompt) else []
    if not isinstance(last, Prompt) or last.results:
        past.append(Prompt(last.results) if isinstance(last, Prompt) else last)
    with tempfile.TemporaryDirectory(prefix="kedi-", ignore_cleanup_errors=True) as scratch:
        confinement = await launch.confine(turn, Path(scratch).resolve())  # noqa: ASYNC240
        tools = Tools(turn, launch.settings, confinement)
        command = launch.prepare(turn, past, confinement, tools.builtins)
        offer, requests = trio.open_memory_channel[Relayed](math.inf)

        def receive(request: Relayed) -> None:
            if request.target.partition("?")[0] == "/v1/messages" and request.body.get("stream"):
                offer.send_nowait(request)
            else:  # Not part of the conversation, such as a count of tokens.
                request.answer(b"", status=404)

        relay = Relay(receive)
        async with trio.open_nursery() as serving:
            env = launch.environment(confinement, await relay.start(serving), relay.token)
            async with (
                open_peer(command, cwd=turn.run.cwd, env=env) as peer,
                trio.open_nursery() as nursery,
            ):
                harness = Harness(peer, tools, requests)
                nursery.start_soon(harness._read)
                try:
                    await harness._start(texts)
                    yield harness
                finally:
                    await harness._stop()
            serving.cancel_scope.cancel()
