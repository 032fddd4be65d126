"""The model requests of one adapter call: what goes into each, and what is made of its response."""

import itertools
import json
from collections.abc import Iterator
from contextlib import suppress

import attrs
import httpx2

from kedi_actors.port import Input, Port, ToolCall
from kedi_adapters import retries
from kedi_adapters.codex.response import Response
from kedi_adapters.codex.rpc import Json
from kedi_adapters.codex.session import Session
from kedi_adapters.provider import Provider, ProviderError
from kedi_adapters.relay import Request
from kedi_adapters.written_order import WrittenOrder

_PASSED_ON = ("content-type", "openai-", "x-")
_EMPTY_RESPONSE = b'data: {"type": "response.completed", "response": {"id": "resp_empty"}}\n\n'


@attrs.define
class Exchange:
    _port: Port
    _session: Session
    _provider: Provider
    order: WrittenOrder
    undelivered: list[Input] = attrs.Factory(list)
    answer: str | None = None
    """Set while the last response is one that calls no tool."""

    async def take_input(self, *, for_request: bool = False) -> list[Input]:
        inputs = await self._port.take_input(for_request=for_request)
        self.undelivered += inputs
        return inputs

    async def relay(self, request: Request) -> None:
        session, history = self._session, request.body["input"]
        session.transcript.correct(history)
        session.leftovers.scripts |= session.transcript.has_yielded(history)
        metadata = json.loads(request.headers.get("x-codex-turn-metadata", "{}"))
        is_compaction = metadata.get("request_kind") == "compaction"
        for failures in itertools.count(1):
            if not is_compaction and (inputs := await self.take_input(for_request=True)):
                # The request was built without them. Given nothing, Codex builds another at once.
                if await session.steer(inputs):
                    request.answer(_EMPTY_RESPONSE)
                return
            try:
                stream, response = await self._send(request)
                break
            except ProviderError as error:
                await error.pause(failures)
        retries.check_complete(response.finish_reason)
        if not is_compaction:  # Its summary is no message.
            self._follow(history, response.items)
        headers = [pair for pair in stream.headers.items() if pair[0].startswith(_PASSED_ON)]
        request.answer(stream.content, headers)

    async def _send(self, request: Request) -> tuple[httpx2.Response, Response]:
        port, history = self._port, request.body["input"]
        await port.admit_request()
        texts = {text for item in history if item.get("role") == "user" for text in _texts(item)}
        carried = [item.id for item in self.undelivered if item.text in texts]
        port.confirm_delivery(carried, self._session.transcript.sent())
        self.undelivered = [item for item in self.undelivered if item.id not in carried]
        content, response = json.dumps(request.body).encode(), Response()
        try:
            stream = await self._provider.post("/responses", request.headers, content)
            response.read(stream)
        except ProviderError as error:
            response.end_request(port, type(error).__name__)
            raise
        response.end_request(port)
        return stream, response

    def _follow(self, history: list[Json], items: list[Json]) -> None:
        self._session.transcript.responded(items)
        self.order.expect(list(_calls(items)))
        if self.answer:  # Codex went on after it.
            self._port.say(self.answer)
        messages = [item for item in items if item["type"] == "message"]
        self.answer = final = None
        if not any("call_id" in item for item in items):
            final = next((m for m in reversed(messages) if m.get("phase") != "commentary"), None)
            self.answer = "".join(_texts(final)) if final else ""
            # A continuation's thread brings its own instructions and tools.
            self._port.save([item for item in history + items if item.get("role") != "developer"])
        for message in messages:
            if message is not final:
                self._port.say("".join(_texts(message)))


def _calls(items: list[Json]) -> Iterator[ToolCall]:
    for item in items:
        if item["type"] == "custom_tool_call":
            yield ToolCall(item["call_id"], "", {})
        elif item["type"] == "function_call":
            with suppress(ValueError):  # Codex itself refuses arguments that aren't JSON.
                json.loads(item["arguments"])
                yield ToolCall(item["call_id"], item["name"], item["arguments"])


def _texts(message: Json) -> list[str]:
    return [part["text"] for part in message["content"] if "text" in part]
