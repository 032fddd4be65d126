"""The `direct` driver: a tool loop on Pydantic AI's model layer, which needs no asyncio."""

import functools
from collections.abc import Callable

import attrs
from pydantic_ai.direct import model_request
from pydantic_ai.messages import InstructionPart, ModelRequest
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from kedi_actors.bridge.host import Host
from kedi_actors.port import Answer, Port, Setup, ToolSpec
from kedi_adapters.pydantic.exchange import Exchange
from kedi_adapters.pydantic.models import open_model, settings_for


@attrs.frozen
class DirectDriver:
    _model: Model
    _settings: ModelSettings
    _offering: Callable[[tuple[ToolSpec, ...]], ModelRequestParameters]

    @classmethod
    async def connect(cls, setup: Setup, host: Host) -> "DirectDriver":
        model = await open_model(setup, await host.side("trio"))
        instructions = [InstructionPart(setup.instructions)] if setup.instructions else []

        @functools.lru_cache(maxsize=16)
        def offering(tools: tuple[ToolSpec, ...]) -> ModelRequestParameters:
            defined = [_defined(tool) for tool in tools]
            return ModelRequestParameters(function_tools=defined, instruction_parts=instructions)

        return cls(model, settings_for(model, setup), offering)

    async def __call__(self, port: Port) -> Answer:
        exchange = Exchange(port)
        parameters = exchange.asking_for_result(self._offering(tuple(port.tools)))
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


def _defined(tool: ToolSpec) -> ToolDefinition:
    return ToolDefinition(
        name=tool.name,
        description=tool.description,
        parameters_json_schema=tool.parameters,
        strict=False,
    )
