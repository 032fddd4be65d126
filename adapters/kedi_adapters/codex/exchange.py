"""The model requests of one adapter call. A reply is recorded before Codex sees it."""

import json
from functools import partial

import attrs

from kedi_actors.adapter import Reply, Request, Turn
from kedi_adapters.codex import wire
from kedi_adapters.codex.own_tools import NEVER_ASKED_ABOUT, OwnTools
from kedi_adapters.codex.session import Session
from kedi_adapters.pieces import Pieces
from kedi_adapters.provider import Json, Provider
from kedi_adapters.relay import Relayed, offered_tools
from kedi_adapters.written_order import WrittenOrder

_PASSED_ON = ("openai-", "x-")


@attrs.define
class Exchange:
    _turn: Turn
    _session: Session
    _provider: Provider
    _order: WrittenOrder
    _own_tools: OwnTools
    is_answered: bool = False
    is_steering: bool = False
    """Codex has been given input, and has yet to make the request that will carry it."""
    _headers: list[tuple[str, str]] = attrs.Factory(list)

    async def relay(self, asked: Relayed) -> None:
        turn, session, own = self._turn, self._session, asked.body["input"]
        if self._own_tools.are_open:
            await session.ping()  # The request may have overtaken the news of their start or end.
        self._own_tools.settle(own)
        await self._order.finish()
        metadata = json.loads(asked.headers.get("x-codex-turn-metadata", "{}"))
        if metadata.get("request_kind") == "compaction":
            # The runtime compacts what is sent. This only lets Codex shed its own copy.
            asked.stream(wire.events(Reply("The runtime has the conversation.")))
            return
        request, self.is_answered = await turn.next_request(), False
        if session.unknown(request.inputs):
            self.is_steering = True
            if not await session.steer(request.inputs):
                return
            reply = Reply()  # Given nothing, Codex takes them in and asks again at once.
        else:
            items, self.is_steering = session.history.items(own, request.messages), False
            body = asked.body | offered_tools(asked.body, request, turn) | {"input": items}
            reply = await turn.send(request, partial(self._send, request, asked.headers, body))
            self.is_answered = turn.is_answer(reply)
            await turn.check_room([c for c in reply.calls if c.name not in NEVER_ASKED_ABOUT])
            self._order.expect(reply.calls)
            self._own_tools.expect([call for call in reply.calls if call.id not in self._order])
        asked.stream(wire.events(reply), self._headers)

    async def summarize(self) -> None:
        """Not through Codex, whose thread has the run's own instructions and tools."""
        request = await self._turn.next_request()
        body = {
            "model": self._session.model,
            "instructions": request.instructions,
            "input": list(wire.items(request.messages, {})),
            "store": False,
            "stream": True,
        }
        headers = {"content-type": "application/json"}
        await self._turn.send(request, partial(self._send, request, headers, body))

    async def _send(self, request: Request, headers: dict[str, str], body: Json) -> Reply:
        watch = partial(wire.watch, Pieces(request.on_text))
        answer = await self._provider.post("/responses", headers, body, watch)
        self._headers = [h for h in answer.headers.items() if h[0].startswith(_PASSED_ON)]
        return wire.read(answer)
