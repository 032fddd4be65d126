"""The `direct` driver: one request to Pydantic AI's model layer, which needs no `Agent`."""

from collections.abc import Awaitable
from functools import partial
from typing import Any

import attrs
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.messages import InstructionPart, ModelMessage, ModelResponse
from pydantic_ai.models import ModelRequestParameters

from kedi_actors.adapter import RESULT_TOOL, Reply, Request, Setup
from kedi_adapters.pydantic import sending
from kedi_adapters.pydantic.messages import Messages, definition, to_reply
from kedi_adapters.pydantic.models import OpenModel, open_model
from kedi_adapters.pydantic.unclosed import closing_http_generators


@attrs.define(eq=False)
class DirectDriver:
    _model: OpenModel
    _messages: Messages
    _last_offer: tuple[object, ModelRequestParameters] | None = None

    @classmethod
    async def connect(cls, setup: Setup) -> "DirectDriver":
        model = await open_model(setup, is_direct=True)
        return cls(model, Messages(model.is_claude))

    def respond(self, request: Request) -> Awaitable[Reply]:
        return self._model.side.run(partial(self._respond, request), "the model request")

    async def _respond(self, request: Request) -> Reply:
        model = self._model
        options: dict[str, Any] = {
            "model_settings": model.settings,
            "model_request_parameters": self._offer(request),
        }

        def ask(messages: list[ModelMessage]) -> Awaitable[ModelResponse]:
            if (on_text := request.on_text) and model.can_stream:
                stream = model_request_stream(model.model, messages, **options)
                return closing_http_generators(sending.streamed(stream, on_text))
            whole = model_request(model.model, messages, **options)
            return closing_http_generators(whole) if model.streams_unasked else whole

        return to_reply(await sending.send(model, ask, self._messages(request)))

    def _offer(self, request: Request) -> ModelRequestParameters:
        """The same object for as long as nothing changes, so that it's prepared once."""
        # The tools are compared by identity, which holds while they are in the key.
        wanted = id(request.tools), request.tools, request.instructions, request.must_call
        if not self._last_offer or self._last_offer[0] != wanted:
            tools = [definition(tool) for tool in request.tools if tool.name != RESULT_TOOL]
            instructions = [InstructionPart(request.instructions)] if request.instructions else []
            offer = ModelRequestParameters(function_tools=tools, instruction_parts=instructions)
            self._last_offer = wanted, sending.completed(offer, request, self._model)
        return self._last_offer[1]
