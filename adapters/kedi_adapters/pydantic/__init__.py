"""The two adapters on Pydantic AI. They differ only in what carries a request."""

import json
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from kedi_actors.adapter import Adapter
from kedi_actors.bridge.host import Host
from kedi_actors.models.prices import ModelName
from kedi_actors.port import Driver, Setup

if TYPE_CHECKING:
    from pydantic_ai import CancellationToken, RunUsage


class _OnPydanticAI(Adapter):
    """Its resume state is Pydantic AI's message list, so either adapter continues the other's."""

    needs_stand_in = False

    @property
    def state_format(self) -> str:
        return "pydantic-ai"

    def identify(self, model: object) -> ModelName | None:
        match getattr(model, "system", None), getattr(model, "model_name", None):
            case str(provider), str(name):
                return ModelName(provider, name)
        return super().identify(model)

    def dump_state(self, state: Any) -> Any:
        from pydantic_ai.messages import ModelMessagesTypeAdapter

        return ModelMessagesTypeAdapter.dump_python(list(state), mode="json")

    def load_state(self, stored: Any) -> Any:
        from pydantic_ai.messages import ModelMessagesTypeAdapter

        from kedi_adapters.pydantic.reading import without_tool_notices

        messages = ModelMessagesTypeAdapter.validate_json(json.dumps(stored))
        return tuple(without_tool_notices(messages))


class PydanticAdapter(_OnPydanticAI):
    """Runs Pydantic AI's `Agent` on asyncio, so it works with every provider.

    Cancelling `cancellation_token` cancels every run of this adapter, `usage` adds up all that they
    use, and `history_processors` may rewrite anything but the newest input.
    """

    name = "pydantic"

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

    async def connect(self, setup: Setup, host: Host) -> Driver:
        await self.load("kedi_adapters.pydantic.agent")
        from kedi_adapters.pydantic.agent import AgentDriver

        return await AgentDriver.connect(self, setup, host)


class DirectAdapter(_OnPydanticAI):
    """The fast path: a small tool loop on Pydantic AI's model layer, natively on Trio."""

    name = "direct"

    async def connect(self, setup: Setup, host: Host) -> Driver:
        await self.load("kedi_adapters.pydantic.direct")
        from kedi_adapters.pydantic.direct import DirectDriver

        return await DirectDriver.connect(setup, host)
