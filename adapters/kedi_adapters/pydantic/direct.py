"""The `direct` driver: one request to Pydantic AI's model layer, which needs no `Agent`."""

from functools import partial

import attrs
from pydantic_ai.direct import model_request
from pydantic_ai.messages import InstructionPart
from pydantic_ai.models import ModelRequestParameters

from kedi_actors.adapter import RESULT_TOOL, Reply, Request, Setup
from kedi_adapters.pydantic import sending
from kedi_adapters.pydantic.messages import definition, to_messages, to_reply
from kedi_adapters.pydantic.models import OpenModel, open_model


@attrs.frozen
class DirectDriver:
    _model: OpenModel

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
        ask = partial(
            model_request,
            model.model,
            model_settings=model.settings,
            model_request_parameters=sending.completed(offer, request, model),
        )
        return to_reply(await sending.send(model, ask, to_messages(request, model.is_claude)))
