"""The adapter on Codex's app server.

Each task has a process and a thread of its own, a `session`, and each adapter call is a `turn`.
"""

from typing import Any

from kedi_actors.adapter import Adapter
from kedi_actors.bridge.host import Host
from kedi_actors.models.prices import ModelName
from kedi_actors.port import Driver, Setup


class CodexAdapter(Adapter):
    """Runs the Codex that `openai-codex-cli-bin` bundles, with its shell and patch tools.

    It reads `OPENAI_API_KEY` and `OPENAI_BASE_URL`, and none of the user's Codex settings.
    """

    name = extra = "codex"
    has_shell = True

    def identify(self, model: object) -> ModelName | None:
        name = super().identify(model)
        return name and ModelName("openai", name.model)

    def load_state(self, stored: Any) -> Any:
        is_history = isinstance(stored, list) and all(isinstance(item, dict) for item in stored)
        return stored if is_history else None

    async def connect(self, setup: Setup, host: Host) -> Driver:
        await self.load("kedi_adapters.codex.driver")
        from kedi_adapters.codex.driver import CodexDriver

        return await CodexDriver.connect(setup, host)
