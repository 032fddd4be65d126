"""A session: one task's Codex process, with its one thread. It outlives attempts."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

import attrs
import trio

from kedi_actors.adapter import Input, Notice, Peer, open_peer
from kedi_adapters.codex import hook
from kedi_adapters.codex.config import Thread
from kedi_adapters.codex.history import History
from kedi_adapters.codex.home import Home, command
from kedi_adapters.codex.leftovers import Leftovers
from kedi_adapters.codex.rpc import CodexError, Refused, Rpc
from kedi_adapters.provider import Json
from kedi_adapters.relay import Relay, Relayed
from kedi_adapters.workspace import Workspace


class Listener(Protocol):
    def on_message(self, message: Json) -> None: ...
    def on_request(self, request: Relayed) -> None: ...


@attrs.define
class _Progress:
    """Of one turn."""

    id: str | None = None
    error: CodexError | None = None
    given: set[str] = attrs.Factory(set)
    """Its input. Codex forgets what it hasn't used when the turn is interrupted."""
    started: trio.Event = attrs.Factory(trio.Event)
    ended: trio.Event = attrs.Factory(trio.Event)

    def end(self, error: CodexError | None) -> None:
        self.error = error
        self.started.set()
        self.ended.set()


class Session:
    rpc: Rpc
    _peer: Peer

    def __init__(self, workspace: Workspace) -> None:
        self.history = History()
        self.running: set[str] = set()
        """The calls whose commands have started and not ended."""
        self.listener: Listener | None = None
        """Without one, nothing that Codex asks for is granted."""
        self.leftovers = Leftovers(workspace.paths("write"))
        self.model = self._thread_id = ""
        self._failure: CodexError | None = None
        self._turn: _Progress | None = None
        self._stopping = False
        self._held: list[Relayed] = []
        self._recorded: set[str] = set()
        """The input that is in the thread, whether or not a request has carried it."""

    @classmethod
    async def serve(cls, thread: Thread, offer: Callable[["Session"], None]) -> None:
        with Home.scratch() as home:
            workspace = await thread.workspace(home)
            self = cls(workspace)
            relay = Relay(self._on_request)
            env = home.env | {hook.TOKEN_VARIABLE: relay.token}
            async with (
                open_peer(command("app-server"), cwd=home.path, env=env) as self._peer,
                trio.open_nursery() as nursery,
            ):
                self.rpc = Rpc(self._peer)
                nursery.start_soon(self._read)
                try:
                    parameters = thread.parameters(workspace, await relay.start(nursery))
                    await self._open(parameters)
                except CodexError as error:
                    self._failure = error
                offer(self)
                # Even after a crash: that fails the task, and starts no other process.
                try:
                    await trio.sleep_forever()
                finally:
                    # For a task that failed with no native stop. Each step is bounded.
                    with trio.CancelScope(shield=True):
                        await self.leftovers.end(self._peer.process)

    async def _open(self, parameters: Json) -> None:
        client = {"name": "kedi-actors", "version": "1"}
        await self.rpc.call("initialize", clientInfo=client, capabilities={"experimentalApi": True})
        self.rpc.send(method="initialized")
        started = await self.rpc.call("thread/start", **parameters)
        self.model, self._thread_id = started["model"], started["thread"]["id"]

    async def _call(self, method: str, **params: object) -> None:
        if self._failure:
            raise self._failure
        await self.rpc.call(method, threadId=self._thread_id, **params)

    async def run_turn(self, inputs: Sequence[Input | Notice]) -> None:
        turn = self._turn = _Progress()
        self._stopping = False
        try:
            await self._call("turn/start", **self._as_message(inputs))
        except CodexError as error:
            turn.end(error)
        await turn.ended.wait()
        if turn.error:
            raise turn.error

    async def steer(self, inputs: Sequence[Input | Notice]) -> bool:
        """Queue input for the turn's next request. False if the turn ended first."""
        assert self._turn
        await self._turn.started.wait()
        try:
            await self._call("turn/steer", expectedTurnId=self._turn.id, **self._as_message(inputs))
        except Refused as refusal:
            if "no active turn" in str(refusal):
                return False
            raise
        return True

    def unknown(self, inputs: Sequence[Input | Notice]) -> list[Input | Notice]:
        assert self._turn
        known = self._recorded | self._turn.given
        return [each for each in inputs if each.id not in known]

    def _as_message(self, inputs: Sequence[Input | Notice]) -> Json:
        assert self._turn
        new = self.unknown(inputs)
        self._turn.given.update(each.id for each in new)
        return {
            "input": [{"type": "text", "text": item.shown} for item in new],
            "clientUserMessageId": " ".join(item.id for item in new) or None,
        }

    async def ping(self) -> None:
        await self.rpc.call("thread/loaded/list")

    async def stop(self) -> None:
        """Return once Codex has acknowledged the end of the turn, and nothing of it runs on."""
        self._stopping = True
        if turn := self._turn:
            await turn.started.wait()  # Any sooner, and Codex refuses the interrupt.
            if not turn.ended.is_set():
                with suppress(Refused):  # The turn has just ended by itself.
                    await self._call("turn/interrupt", turnId=turn.id)
                await turn.ended.wait()
        self._drop_held()
        await self.leftovers.end(self._peer.process)

    async def _read(self) -> None:
        await self.rpc.read(self._on_message)
        self._failure = self.rpc.lost()
        if self._turn and not self._turn.ended.is_set():
            self._turn.end(self._failure)

    def _on_message(self, message: Json) -> None:
        match message["method"], message.get("params"):
            case "turn/started", {"turn": {"id": turn_id}} if self._turn:
                self._turn.id = turn_id
                self._turn.started.set()
            case "turn/completed", {"turn": turn} if self._turn:
                error = turn.get("error")
                self._turn.end(error and CodexError(f"Codex failed: {error['message']}"))
            case "item/completed", {"item": {"type": "userMessage", "clientId": str(ids)}}:
                self._recorded.update(ids.split())
            case "item/tool/call", _ if self._open_to:
                self._open_to.on_message(message)
            case _ if "id" in message:
                self.rpc.send(id=message["id"], error={"code": -32601, "message": "Not granted."})
            case _ if self._open_to:
                self._open_to.on_message(message)

    def _on_request(self, request: Relayed) -> None:
        if listener := self._open_to:
            self._held = [*(held for held in self._held if held.is_waiting), request]
            listener.on_request(request)
        else:
            request.drop()

    def _drop_held(self) -> None:
        while self._held:
            self._held.pop().drop()

    @property
    def _open_to(self) -> Listener | None:
        # What Codex says of the calls that a stop cuts off is not their result.
        return None if self._stopping else self.listener
