"""The adapter on LangChain. Its resume state is LangChain's message list."""

from typing import Any

from kedi_actors.adapter import Adapter
from kedi_actors.bridge.host import Host
from kedi_actors.models.prices import ModelName
from kedi_actors.port import Driver, Setup


class LangChainAdapter(Adapter):
    """Runs LangChain's `create_agent` on asyncio. `model` is a name or a `BaseChatModel`."""

    name = extra = "langchain"

    def identify(self, model: object) -> ModelName | None:
        name = getattr(model, "model_name", None) or getattr(model, "model", None)
        return ModelName(None, name) if isinstance(name, str) else super().identify(model)

    def dump_state(self, state: Any) -> Any:
        return [{"type": each.type, "data": each.model_dump(mode="json")} for each in state]

    def load_state(self, stored: Any) -> Any:
        from langchain_core.messages import messages_from_dict

        return tuple(messages_from_dict(stored))

    async def connect(self, setup: Setup, host: Host) -> Driver:
        await self.load("kedi_adapters.langchain.driver")
        from kedi_adapters.langchain.driver import GraphDriver

        return await GraphDriver.connect(setup, host)
