"""The two adapters on Pydantic AI. They differ only in what carries a request."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from kedi_actors.adapter import (
    Adapter,
    AgentAdapter,
    ModelAdapter,
    ModelName,
    Reply,
    Request,
    Setup,
    Turn,
)

if TYPE_CHECKING:
    from pydantic_ai import CancellationToken, RunUsage


class _OnPydanticAI(Adapter):
    """Its resume state is Pydantic AI's message list, so either adapter continues the other's."""

    @property
    def format(self) -> str:
        return "pydantic-ai"

    def identify(self, model: object) -> ModelName | None:
        match getattr(model, "system", None), getattr(model, "model_name", None):
            case str(provider), str(name):
                return ModelName(provider, name)
        return super().identify(model)


class PydanticAdapter(_OnPydanticAI, AgentAdapter):
    """Runs Pydantic AI's `Agent` on asyncio, so it works with every provider.

    Cancelling `cancellation_token` cancels every run of this adapter, `usage` adds up all that they
    use, and `history_processors` may rewrite anything but the newest input.
    """

    name = "pydantic"
    library = "trio"

    def __init__(
        self,
        model: object = None,
        *,
        cancellation_token: "CancellationToken | None" = None,
        usage: "RunUsage | None" = None,
        history_processors: Iterable[Callable[..., Any]] = (),
    ) -> None:
        super().__init__(model)
        self.cancellation_token = cancellation_token
        self.usage = usage
        self.history_processors = tuple(history_processors)

    async def connect(self, setup: Setup) -> Any:
        await self.load("kedi_adapters.pydantic.agent")
        from kedi_adapters.pydantic.agent import AgentDriver

        return await AgentDriver.connect(self, setup)

    async def run(self, turn: Turn) -> None:
        await turn.connection.run(turn)


class DirectAdapter(_OnPydanticAI, ModelAdapter):
    """The fast path: a small tool loop on Pydantic AI's model layer, natively on Trio."""

    name = "direct"
    library = "trio"

    async def connect(self, setup: Setup) -> Any:
        await self.load("kedi_adapters.pydantic.direct")
        from kedi_adapters.pydantic.direct import DirectDriver

        return await DirectDriver.connect(setup)

    async def respond(self, request: Request) -> Reply:
        reply: Reply = await request.connection.respond(request)
        return reply
