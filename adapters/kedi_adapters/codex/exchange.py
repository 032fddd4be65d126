"""The model requests of one adapter call. A reply is recorded before Codex sees it."""

import json
from functools import partial

import attrs

from kedi_actors.adapter import Reply, Request, Turn
from kedi_adapters.codex import wire
from kedi_adapters.codex.history import already_carried
from kedi_adapters.codex.own_tools import OwnTools
from kedi_adapters.codex.session import Session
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
        request, self.is_answered = await turn.next_request(), False
        metadata = json.loads(asked.headers.get("x-codex-turn-metadata", "{}"))
        if metadata.get("request_kind") == "compaction":
            # On a copy, since Codex may not have added its preamble yet. Its own prompt is last.
            items = attrs.evolve(session.history).items(own[:-1], already_carried(request))
            reply = await turn.send(None, partial(self._send, asked, request, items + own[-1:]))
            session.history.summary = reply.texts[-1].text if reply.texts else None
        elif session.unknown(request.inputs):
            # The thread must have them, or a compaction would lose them.
            self.is_steering = True
            if not await session.steer(request.inputs):
                return
            reply = Reply()  # Given nothing, Codex takes them in and asks again at once.
        else:
            items, self.is_steering = session.history.items(own, request.messages), False
            reply = await turn.send(request, partial(self._send, asked, request, items))
            self.is_answered = turn.is_answer(reply)
            self._order.expect(reply.calls)
            self._own_tools.expect([call for call in reply.calls if call.id not in self._order])
        asked.stream(wire.events(reply), self._headers)

    async def _send(self, asked: Relayed, request: Request, items: list[Json]) -> Reply:
        body = asked.body | offered_tools(asked.body, request, self._turn) | {"input": items}
        response = await self._provider.post("/responses", asked.headers, body)
        self._headers = [h for h in response.headers.items() if h[0].startswith(_PASSED_ON)]
        return wire.read(self._provider.events(response))
