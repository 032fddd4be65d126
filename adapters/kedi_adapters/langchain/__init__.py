"""The adapter on LangChain."""

from collections.abc import Callable, Iterable
from typing import Any

from kedi_actors import ProfileError
from kedi_actors.adapter import AgentAdapter, Capabilities, ModelName, Setup, Turn
from kedi_adapters.read_only import tool_names


class LangChainAdapter(AgentAdapter):
    """Runs LangChain's `create_agent` on asyncio. `model` is a name or a `BaseChatModel`.

    Or `agent` makes your own from the runtime's middleware, which must come first in its list. The
    agent's tools are `mutating`, except for those named in `read_only`.
    """

    name = extra = "langchain"
    capabilities = Capabilities(supports_attachments=True, supports_streaming=True)
    effort_setting = "reasoning_effort"
    library = "trio"  # The SDK is loaded from Trio, and only the graph crosses to asyncio.

    def __init__(
        self,
        model: object = None,
        *,
        agent: Callable[[list[Any]], Any] | None = None,
        read_only: Iterable[str] = (),
    ) -> None:
        super().__init__(model)
        self._own, self._read_only = None, tool_names(read_only, agent)
        if agent is None:
            return
        if model is not None or not callable(agent):
            raise ProfileError(
                "agent= takes a function that builds the agent, with its model. Write "
                "agent=lambda ours: create_agent(model, tools, middleware=[*ours, *yours])."
            )
        # Whoever has an agent has loaded the SDK.
        from kedi_adapters.langchain.own_middleware import build

        self._own = build(agent, self._read_only)
        self.has_own_agent = True
        self.model, self.output_type = self._own.model, self._own.output_type

    def with_stand_in(self, model: Any) -> Any:
        if self._own:
            raise ProfileError(
                "A stand-in would replace the whole agent. Give create_agent a fake model."
            )
        return super().with_stand_in(model)

    def identify(self, model: object) -> ModelName | None:
        name = getattr(model, "model_name", None) or getattr(model, "model", None)
        return ModelName(None, name) if isinstance(name, str) else super().identify(model)

    async def connect(self, setup: Setup) -> Any:
        await self.load("kedi_adapters.langchain.driver")
        from kedi_adapters.langchain.driver import GraphDriver

        return await GraphDriver.connect(setup, self._own, self._read_only)

    async def run(self, turn: Turn) -> None:
        await turn.connection.run(turn)
