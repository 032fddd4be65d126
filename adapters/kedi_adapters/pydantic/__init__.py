"""The two adapters on Pydantic AI. They differ only in what carries a request."""

import copy
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from kedi_actors.adapter import (
    Adapter,
    AgentAdapter,
    Capabilities,
    ModelAdapter,
    ModelName,
    Reply,
    Request,
    Setup,
    Turn,
)
from kedi_adapters.read_only import tool_names

if TYPE_CHECKING:
    from pydantic_ai import Agent, CancellationToken, RunUsage


class _OnPydanticAI(Adapter):
    """Both keep the same data in a reply, so either sends back the other's reasoning."""

    capabilities = Capabilities(supports_attachments=True, supports_streaming=True)
    effort_setting = "effort"

    @property
    def format(self) -> str:
        return "pydantic-ai"

    def identify(self, model: object) -> ModelName | None:
        match getattr(model, "system", None), getattr(model, "model_name", None):
            case str(provider), str(name):
                return ModelName(provider, name)
        return super().identify(model)


class PydanticAdapter(_OnPydanticAI, AgentAdapter):
    """Runs Pydantic AI's `Agent` on asyncio: your own `agent`, or else one built for the profile.

    The agent's tools are `mutating`, except for those named in `read_only`.
    Cancelling `cancellation_token` cancels every run of this adapter, `usage` adds up all that they
    use, and `history_processors` may rewrite anything but the newest input.
    """

    name = "pydantic"
    library = "trio"

    def __init__(
        self,
        model: object = None,
        *,
        agent: "Agent[Any, Any] | None" = None,
        read_only: Iterable[str] = (),
        cancellation_token: "CancellationToken | None" = None,
        usage: "RunUsage | None" = None,
        history_processors: Iterable[Callable[..., Any]] = (),
    ) -> None:
        super().__init__(model)
        self.agent, self.read_only = agent, tool_names(read_only, agent)
        if agent is not None:
            from kedi_adapters.pydantic import vetting  # Whoever has an agent has loaded the SDK.

            vetting.check_agent(agent)
            self.has_own_agent, self.output_type = True, vetting.output_type_of(agent)
            self.model = agent.model if model is None else model
        self.cancellation_token = cancellation_token
        self.usage = usage
        self.history_processors = tuple(history_processors)

    async def connect(self, setup: Setup) -> Any:
        await self.load("kedi_adapters.pydantic.agent")
        from kedi_adapters.pydantic.agent import AgentDriver

        options = self.cancellation_token, self.usage, self.history_processors
        return await AgentDriver.connect(setup, *options, self.agent, self.read_only)

    def with_stand_in(self, model: Any) -> Any:
        if not isinstance(model, ModelAdapter):
            return super().with_stand_in(model)
        adapter = copy.copy(self)  # It still runs `Agent`, so that its options can be tested.
        adapter.uses_result_tool = model.uses_result_tool
        return adapter

    async def run(self, turn: Turn) -> None:
        await turn.connection.run(turn)


class DirectAdapter(_OnPydanticAI, ModelAdapter):
    """The default: Pydantic AI's model layer with no `Agent`, on Trio if the model allows."""

    name = "direct"
    library = "trio"

    async def connect(self, setup: Setup) -> Any:
        await self.load("kedi_adapters.pydantic.direct")
        from kedi_adapters.pydantic.direct import DirectDriver

        return await DirectDriver.connect(setup)

    async def respond(self, request: Request) -> Reply:
        reply: Reply = await request.connection.respond(request)
        return reply
