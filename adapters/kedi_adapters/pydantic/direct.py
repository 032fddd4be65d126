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
from kedi_adapters.pydantic.messages import Responses, definition, to_messages, to_reply
from kedi_adapters.pydantic.models import OpenModel, open_model
from kedi_adapters.pydantic.unclosed import closing_http_generators


@attrs.frozen
class DirectDriver:
    _model: OpenModel
    _responses: Responses = attrs.Factory(Responses)

    @classmethod
    async def connect(cls, setup: Setup) -> "DirectDriver":
        return cls(await open_model(setup, prefer_trio=True))

    async def respond(self, request: Request) -> Reply:
        return await self._model.side.run(partial(self._respond, request), "the model request")

    async def _respond(self, request: Request) -> Reply:
        tools = [definition(tool) for tool in request.tools if tool.name != RESULT_TOOL]
        instructions = [InstructionPart(request.instructions)] if request.instructions else []
        offer = ModelRequestParameters(function_tools=tools, instruction_parts=instructions)
        model = self._model
        options: dict[str, Any] = {
            "model_settings": model.settings,
            "model_request_parameters": sending.completed(offer, request, model),
        }

        def ask(messages: list[ModelMessage]) -> Awaitable[ModelResponse]:
            if (on_text := request.on_text) and model.can_stream:
                stream = model_request_stream(model.model, messages, **options)
                return closing_http_generators(sending.streamed(stream, on_text))
            return model_request(model.model, messages, **options)

        messages = to_messages(request, model.is_claude, self._responses)
        return to_reply(await sending.send(model, ask, messages))
