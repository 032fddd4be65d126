"""The harness: a task's Claude Code process, which is taken from one request to the next.

It outlives a redirect without being interrupted. Once an attempt is fenced, its commands are killed
and its further calls are refused, so Claude Code soon comes to its next request. That waits in the
relay for the replacement, which sends it with the transcript as it is by then. If the process can't
be shown to be clean, it's ended, and a new one resumes from the transcript.
"""

import json
import math
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import attrs
import trio
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, HookMatcher

from kedi_actors.adapter import Message, Peer, Prompt, Turn, open_peer
from kedi_adapters.claude import shutdown, wire
from kedi_adapters.claude.launch import NEVER_SECONDS, SERVER, Launch
from kedi_adapters.claude.session import History
from kedi_adapters.claude.tools import Tools
from kedi_adapters.claude.transport import Transport
from kedi_adapters.relay import Relay, Relayed

PATIENCE_SECONDS = 50.0  # Less than the SDK gives the start, since its error has no stderr.
HANDOVER_SECONDS = 2.0  # After that, a new process is the surer way to a request.
LONGEST_COMMAND_SECONDS = 600
_GO_ON = "Go on."  # Only Claude Code reads this, since a request carries the transcript.


class Harness:
    tools: Tools
    _peer: Peer

    def __init__(self, launch: Launch, turn: Turn, messages: Sequence[Message]) -> None:
        self._launch, self._first_turn, self._messages = launch, turn, messages
        self.history = History(messages[:-1])
        self._offer, self._requests = trio.open_memory_channel[Relayed](math.inf)
        self._asked: Relayed | None = None
        self._heard = trio.current_time()
        self._life, self._ended = trio.CancelScope(), trio.Event()
        self._error: Exception = RuntimeError("Claude Code was stopped.")
        self._started = self._stopping = False

    async def serve(self, offer: Callable[["Harness"], None]) -> None:
        """When this ends, however caused, the process, its commands and its files are gone."""
        try:
            folder = tempfile.TemporaryDirectory(prefix="kedi-", ignore_cleanup_errors=True)
            with self._life, folder as scratch:
                await self._run(Path(scratch).resolve(), offer)  # noqa: ASYNC240
        except Exception as error:
            self._error = error  # For whoever is using it.
            if not self._started:
                raise
        finally:
            self._offer.close()
            self._ended.set()

    async def is_ready_for(self, turn: Turn, messages: Sequence[Message]) -> bool:
        """Whether `turn` can use it. Once it has made a request, all its earlier calls are over."""
        # By value, since a worker gets a new copy of the tools with each turn.
        is_same_run = attrs.asdict(turn.run) == attrs.asdict(self._first_turn.run)
        if is_same_run and self.history.leads_to(messages):
            with trio.move_on_after(HANDOVER_SECONDS), suppress(trio.EndOfChannel):
                await self._waiting_request()
                return not self._stopping
        return False

    @asynccontextmanager
    async def lent_to(self, turn: Turn) -> AsyncIterator[None]:
        """The block fails if the process does. On exit, none of Claude Code's tools is running."""
        self.tools.attach(turn)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._watch)
            try:
                yield
            finally:
                nursery.cancel_scope.cancel()
                # Shielded because a stop is usually a cancellation. Each step is bounded.
                with trio.CancelScope(shield=True):
                    await self._end_tools()

    async def next_request(self) -> Relayed:
        self._heard = trio.current_time()
        while True:
            with trio.move_on_after(PATIENCE_SECONDS / 10):
                try:
                    return await self._waiting_request()
                except trio.EndOfChannel:
                    break
            if self.tools.waited_for:
                self._heard = trio.current_time()
            allowance = PATIENCE_SECONDS + (LONGEST_COMMAND_SECONDS if self.tools.running else 0)
            if trio.current_time() - self._heard > allowance:
                raise self._failure("stopped responding")
        raise self._error

    async def close(self) -> None:
        self._life.cancel()
        await self._ended.wait()

    async def _waiting_request(self) -> Relayed:
        if not (self._asked and self._asked.is_waiting):
            self._asked = await self._requests.receive()
        return self._asked

    async def _watch(self) -> None:
        await self._ended.wait()
        raise self._error

    async def _end_tools(self) -> None:
        self.tools.detach()
        if not (running := self.tools.running):
            return
        if await shutdown.end_commands(self._peer.process, len(running)) and not self._stopping:
            running.clear()  # What it will say of them isn't their result.
            shutdown.resume(self._peer.process)
        else:
            await self.close()

    async def _run(self, scratch: Path, offer: Callable[["Harness"], None]) -> None:
        launch, turn = self._launch, self._first_turn
        *past, last = self._messages
        texts = last.texts if isinstance(last, Prompt) else []
        if not isinstance(last, Prompt) or last.results:
            past.append(Prompt(last.results) if isinstance(last, Prompt) else last)
        confinement = await launch.confine(turn, scratch)
        self.tools = Tools(turn, launch.settings, confinement)
        command = launch.prepare(turn, past, confinement, self.tools.builtins)
        relay = Relay(self._receive)
        async with trio.open_nursery() as serving:
            env = launch.environment(confinement, await relay.start(serving), relay.token)
            async with (
                open_peer(command, cwd=turn.run.cwd, env=env) as self._peer,
                trio.open_nursery() as nursery,
            ):
                transport = Transport(self._peer)
                client = ClaudeSDKClient(_options(self.tools), transport)
                nursery.start_soon(self._read, transport)
                try:
                    await self._start(client, texts)
                    self._started = True
                    offer(self)
                    await trio.sleep_forever()
                finally:
                    self._stopping = True
                    self.tools.detach()
                    # Shielded because it ends by cancellation. Each step is bounded.
                    with trio.CancelScope(shield=True):
                        await shutdown.shut_down(self._peer.process)
                        await client.disconnect()

    async def _start(self, client: ClaudeSDKClient, texts: Sequence[str]) -> None:
        async def prompt() -> AsyncIterator[dict[str, Any]]:
            message = {"role": "user", "content": wire.text_blocks(texts or [_GO_ON])}
            yield {"type": "user", "message": message, "uuid": str(uuid4())}

        with trio.move_on_after(PATIENCE_SECONDS):
            await client.connect()
            return await client.query(prompt())
        raise self._failure("stopped responding")

    def _failure(self, what: str) -> RuntimeError:
        return RuntimeError(f"Claude Code {what}. {self._peer.last_words()}".rstrip())

    def _receive(self, request: Relayed) -> None:
        if request.target.partition("?")[0] == "/v1/messages" and request.body.get("stream"):
            # It may have overtaken the news of a result.
            self.tools.record(wire.blocks_in(request.body["messages"][-2:]))
            self._offer.send_nowait(request)
        else:  # Not part of the conversation, such as a count of tokens.
            request.answer(b"", status=404)

    @trio.lowlevel.enable_ki_protection
    async def _read(self, transport: Transport) -> None:
        # Shielded so that a result already in the pipe isn't lost. `shut_down` ends the lines.
        with trio.CancelScope(shield=True):
            async for line in self._peer.lines:
                self._heard = trio.current_time()
                try:
                    frame = json.loads(line)
                except ValueError:
                    self._peer.note(line + b"\n")
                else:
                    self._take(frame, transport)
        if not self._stopping:
            raise self._failure("ended unexpectedly")

    def _take(self, frame: Any, transport: Transport) -> None:
        match frame:
            case {"type": "control_request" | "control_response" | "control_cancel_request"}:
                transport.frames.send_nowait(frame)
            case {"type": "user", "message": {"content": [*blocks]}}:
                self.tools.record(blocks)
            case {"type": "result", "is_error": True} if not self._stopping:
                said = frame.get("result") or " ".join(frame.get("errors", ()))
                raise self._failure(f"gave up: {said.rstrip('.')}")


def _options(tools: Tools) -> ClaudeAgentOptions:
    gate = [HookMatcher(hooks=[tools.gate], timeout=NEVER_SECONDS, on_failure="block")]
    hooks: Any = {"PreToolUse": gate, "Stop": [HookMatcher(hooks=[_block_stop])]}
    return ClaudeAgentOptions(
        hooks=hooks,
        mcp_servers={SERVER: {"type": "sdk", "name": SERVER, "instance": tools.server}},
        verbatim_prompts=True,
    )


async def _block_stop(*_: object) -> Any:
    """Claude Code is handed an answer only if input is waiting."""
    return {"decision": "block", "reason": _GO_ON}
