"""The adapter on LangChain."""

from typing import Any

from kedi_actors.adapter import AgentAdapter, Capabilities, ModelName, Setup, Turn


class LangChainAdapter(AgentAdapter):
    """Runs LangChain's `create_agent` on asyncio. `model` is a name or a `BaseChatModel`."""

    name = extra = "langchain"
    capabilities = Capabilities(supports_attachments=True, supports_streaming=True)
    effort_setting = "reasoning_effort"
    library = "trio"  # The SDK is loaded from Trio, and only the graph crosses to asyncio.

    def identify(self, model: object) -> ModelName | None:
        name = getattr(model, "model_name", None) or getattr(model, "model", None)
        return ModelName(None, name) if isinstance(name, str) else super().identify(model)

    async def connect(self, setup: Setup) -> Any:
        await self.load("kedi_adapters.langchain.driver")
        from kedi_adapters.langchain.driver import GraphDriver

        return await GraphDriver.connect(setup)

    async def run(self, turn: Turn) -> None:
        await turn.connection.run(turn)
