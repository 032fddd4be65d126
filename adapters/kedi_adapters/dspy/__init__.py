"""The adapter on DSPy."""

import re
from typing import Any

from kedi_actors.adapter import Capabilities, ModelAdapter, ModelName, Reply, Request, Setup


class DSPyAdapter(ModelAdapter):
    """Runs a tool loop on a `dspy.LM`, on asyncio. `model` is a name or such an LM."""

    name = extra = "dspy"
    effort_setting = "reasoning_effort"
    library = "trio"  # The SDK is loaded from Trio, and only each request crosses to asyncio.
    capabilities = Capabilities(
        supports_background=False, supports_live_input=False, supports_stream_events=False
    )

    def identify(self, model: object) -> ModelName | None:
        if isinstance(name := getattr(model, "model", None), str):
            return ModelName.parse(re.sub(r"^([\w-]+)/", r"\1:", name))
        return super().identify(model)

    async def connect(self, setup: Setup) -> Any:
        await self.load("kedi_adapters.dspy.driver")
        from kedi_adapters.dspy.driver import LMDriver

        return await LMDriver.connect(setup)

    async def respond(self, request: Request) -> Reply:
        reply: Reply = await request.connection.respond(request)
        return reply
