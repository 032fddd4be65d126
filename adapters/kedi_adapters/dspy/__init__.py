"""The adapter on DSPy. Its resume state is the messages of DSPy's next request."""

import re
from typing import Any

from kedi_actors.adapter import Adapter
from kedi_actors.bridge.host import Host
from kedi_actors.models.prices import ModelName
from kedi_actors.port import Capabilities, Driver, Setup


class DSPyAdapter(Adapter):
    """Runs a tool loop on a `dspy.LM`, on asyncio. `model` is a name or such an LM."""

    name = extra = "dspy"
    capabilities = Capabilities(
        supports_background=False, supports_live_input=False, supports_stream_events=False
    )

    def identify(self, model: object) -> ModelName | None:
        if isinstance(name := getattr(model, "model", None), str):
            return ModelName.parse(re.sub(r"^([\w-]+)/", r"\1:", name))
        return super().identify(model)

    def dump_state(self, state: Any) -> Any:
        from kedi_adapters.dspy.messages import dump

        return dump(state)

    def load_state(self, stored: Any) -> Any:
        from kedi_adapters.dspy.messages import load

        return load(stored)

    async def connect(self, setup: Setup, host: Host) -> Driver:
        await self.load("kedi_adapters.dspy.driver")
        from kedi_adapters.dspy.driver import LMDriver

        return await LMDriver.connect(setup, host)
