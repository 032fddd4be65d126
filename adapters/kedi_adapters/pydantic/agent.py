"""The `pydantic` driver: Pydantic AI's `Agent`, stepped node by node on the asyncio side.

The agent builds and sends every request. Its tool step is the runtime's instead, because a result
that is inside the SDK when a run is cancelled can be lost.
"""

import functools
from collections.abc import Callable
from typing import Any, NoReturn, Self

import attrs
import pydantic_ai
from pydantic_ai import Agent, AgentRun, CallToolsNode, ModelRequestNode, Tool, UsageLimits
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.exceptions import RunCancelled, UserError
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from kedi_actors.bridge.host import Host
from kedi_actors.bridge.job import cancel_with
from kedi_actors.bridge.remote_port import RemotePort
from kedi_actors.bridge.sides import Side
from kedi_actors.port import Answer, CallerCancelled, Port, Setup, ToolSpec
from kedi_adapters.pydantic import PydanticAdapter
from kedi_adapters.pydantic.exchange import Exchange
from kedi_adapters.pydantic.models import open_model, settings_for
from kedi_adapters.pydantic.reading import without_tool_notices

# The banner would print into the application's terminal and start an outbound version check.
pydantic_ai.BANNER_ENABLED = False

_COUNTED_BY_THE_RUNTIME = UsageLimits(request_limit=None)


@attrs.frozen
class AgentDriver:
    _adapter: PydanticAdapter
    _agent_with: Callable[[tuple[ToolSpec, ...]], Agent[None, str]]
    _model: Model
    _host: Host
    _loop: Side

    @classmethod
    async def connect(cls, adapter: PydanticAdapter, setup: Setup, host: Host) -> "AgentDriver":
        loop = await host.side("asyncio")
        model = await open_model(setup, loop)
        settings = settings_for(model, setup)
        processors = [ProcessHistory(each) for each in adapter.history_processors]

        # A toolset given to each run instead would cost every request four more task groups.
        @functools.lru_cache(maxsize=16)
        def agent_with(tools: tuple[ToolSpec, ...]) -> Agent[None, str]:
            return Agent(
                name=setup.profile,
                instructions=setup.instructions or None,
                model_settings=settings,
                tools=[_declared(tool) for tool in tools],
                capabilities=processors,
            )

        return cls(adapter, agent_with, model, host, loop)

    async def __call__(self, port: Port) -> Answer:
        exchange = Exchange(port, self._adapter.usage)
        request = await exchange.resume()  # Before crossing, which saves two trips back.
        exchange.port = RemotePort(port, self._host)
        drive = functools.partial(self._drive, exchange, request)
        try:
            return await self._loop.run(drive, "the Pydantic AI run")
        except RunCancelled:
            raise CallerCancelled("its CancellationToken was cancelled") from None

    async def _drive(self, exchange: Exchange, request: ModelRequest) -> Answer:
        model = _Metered(self._model, exchange)
        async with self._agent_with(tuple(exchange.port.tools)).iter(
            message_history=[*exchange.history, request],
            model=model,
            usage_limits=_COUNTED_BY_THE_RUNTIME,
            cancellation_token=self._adapter.cancellation_token,
        ) as run:
            model.run = run
            cancel_with(run.cancel)
            node: Any = run.next_node
            while True:
                while not isinstance(node, CallToolsNode):
                    node = await run.next(node)
                step = await exchange.follow(node.model_response)
                if not isinstance(step, list):
                    return step
                for part in await exchange.take_input():
                    run.enqueue(part)
                node = ModelRequestNode(ModelRequest(step))


def _declared(spec: ToolSpec) -> Tool[None]:
    tool = Tool[None].from_schema(_never_called, spec.name, spec.description, spec.parameters)
    tool.strict = False
    return tool


async def _never_called(**arguments: object) -> NoReturn:
    raise AssertionError("The runtime runs the tools, and never the agent.")


class _Metered(WrapperModel):
    """The request boundary: after every hook and history processor, just before the provider."""

    run: AgentRun[None, str]

    def __init__(self, wrapped: Model, exchange: Exchange) -> None:
        super().__init__(wrapped)
        self._exchange = exchange

    async def __aenter__(self) -> Self:
        return self  # The model is kept open for the life of the loop.

    async def __aexit__(self, *exception: object) -> None:
        pass

    def prepare_messages(
        self,
        messages: list[ModelMessage],
        model_request_parameters: ModelRequestParameters | None = None,
    ) -> list[ModelMessage]:
        # No earlier hook will do: the agent adds its notices after all of them.
        return super().prepare_messages(without_tool_notices(messages), model_request_parameters)

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        if not self._exchange.is_carried_by(messages):
            raise UserError(
                "A history processor dropped input or a tool result before the model had seen it. "
                "Have it keep the requests that follow the last response."
            )
        parameters = self._exchange.asking_for_result(model_request_parameters)
        request = functools.partial(self.wrapped.request, messages, model_settings, parameters)
        return await self._exchange.send(without_tool_notices(self.run.all_messages()), request)
