"""The `direct` driver: a tool loop on Pydantic AI's model layer, which needs no asyncio."""

import functools

import attrs
from pydantic_ai.direct import model_request
from pydantic_ai.messages import InstructionPart, ModelRequest
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings

from kedi_actors.bridge.host import Host
from kedi_actors.port import Answer, Port, Setup
from kedi_adapters.pydantic.exchange import Exchange
from kedi_adapters.pydantic.models import open_model, settings_for


@attrs.frozen
class DirectDriver:
    _model: Model
    _settings: ModelSettings
    _instructions: list[InstructionPart]

    @classmethod
    async def connect(cls, setup: Setup, host: Host) -> "DirectDriver":
        model = await open_model(setup, await host.side("trio"))
        instructions = [InstructionPart(setup.instructions)] if setup.instructions else []
        return cls(model, settings_for(model, setup), instructions)

    async def __call__(self, port: Port) -> Answer:
        exchange = Exchange(port)
        parameters = exchange.asking_for_result(
            ModelRequestParameters(
                function_tools=exchange.tools(), instruction_parts=self._instructions
            )
        )
        request = await exchange.resume()
        while True:
            messages = [*exchange.history, request]
            ask = functools.partial(
                model_request,
                self._model,
                messages,
                model_settings=self._settings,
                model_request_parameters=parameters,
            )
            step = await exchange.follow(await exchange.send(messages, ask))
            if not isinstance(step, list):
                return step
            request = ModelRequest([*step, *await exchange.take_input()])
