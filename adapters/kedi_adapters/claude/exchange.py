"""One adapter call. Claude Code runs the loop, and waits for this at each request.

A request leaves with Claude Code's instructions and tools, and with the transcript in place of its
own history. A reply is recorded before Claude Code sees it. So the process holds nothing that a
later call needs, and a request that one call leaves unanswered can be sent by the next.
"""

import hashlib
import json
from functools import partial

import attrs

from kedi_actors.adapter import ProviderError, Reply, Request, Turn, new_id
from kedi_adapters.claude import wire
from kedi_adapters.claude.harness import Harness
from kedi_adapters.pieces import Pieces
from kedi_adapters.provider import Answer, Json, Provider
from kedi_adapters.relay import Relayed, offered_tools

_NOTE = "<system-reminder>"
_BILLING = "x-anthropic-billing-header"


@attrs.define
class Exchange:
    _turn: Turn
    _provider: Provider
    _harness: Harness
    _response: Answer | None = None

    async def run(self) -> None:
        turn, harness = self._turn, self._harness
        while True:
            asked = await harness.next_request()
            await harness.tools.finish()
            request = await turn.next_request()
            try:
                reply = await turn.send(request, partial(self._send, asked, request))
            except ProviderError:
                if self._response is None or self._response.status != 400:
                    raise
                # Claude Code mends some of these, such as by dropping what a gateway refuses.
                asked.answer(self._response.content, [("content-type", "application/json")], 400)
                continue
            # Claude Code stops only after text, and there its hook makes it go on to the input.
            can_go_on = reply.final_text is not None
            if turn.is_answer(reply) and not (can_go_on and await turn.has_input()):
                return
            await harness.tools.begin(reply.calls)
            harness.history.advance(asked.body["messages"], request.messages, reply)
            asked.stream(wire.events(reply, new_id(), asked.body["model"]))

    async def _send(self, asked: Relayed, request: Request) -> Reply:
        own, messages = asked.body["messages"], list(map(wire.message, request.messages))
        body = asked.body | offered_tools(asked.body, request, self._turn) | {"messages": messages}
        notes, system = _notes(self._harness.history.opening or own, messages)
        # Reasoning is also signed over what Claude Code adds, which the runtime can't see change.
        instructions = [b for b in body["system"] if not b["text"].startswith(_BILLING)]
        added = json.dumps([notes, system, instructions, body.get("tools")])
        context = hashlib.sha256(added.encode()).hexdigest()[:16]
        # It withdraws its reasoning if the provider refuses a signature.
        kept = {None, *(block.get("signature") for block in wire.blocks_in(own))}
        for each in messages:
            valid = [b for b in each["content"] if b.pop(wire.CONTEXT, context) == context]
            each["content"] = [block for block in valid if block.get("signature") in kept]
        # Its notes go first, wherever it put them, so that a new process keeps the cache.
        messages[0]["content"][:0] = notes
        if system:
            messages.insert(1, {"role": "system", "content": system})
        if marks := [b["cache_control"] for b in wire.blocks_in(own) if "cache_control" in b]:
            messages[-1]["content"][-1]["cache_control"] = marks[-1]

        self._response = None
        watch = partial(wire.watch, Pieces(request.on_text))
        self._response = await self._provider.post(asked.target, asked.headers, body, watch)
        return wire.read(self._response, context)


def _notes(own: list[Json], messages: list[Json]) -> tuple[list[Json], list[Json]]:
    """What it says of the folder and the date: as the user, and as the system."""

    def texts(role: str) -> list[str]:
        blocks = wire.blocks_in(each for each in own if each["role"] == role)
        return [block["text"] for block in blocks if "text" in block]

    said = {block.get("text") for block in wire.blocks_in(messages)}
    notes = (text for text in texts("user") if text.startswith(_NOTE) and text not in said)
    return wire.text_blocks(notes), wire.text_blocks(texts("system"))
