"""The adapter on Codex's app server.

Each task has a process and a thread of its own, a `session`, and each adapter call is a turn of it.
"""

from typing import Any

from kedi_actors.adapter import (
    AgentAdapter,
    Capabilities,
    ModelName,
    Setup,
    Turn,
)


class CodexAdapter(AgentAdapter):
    """Runs the Codex that `openai-codex-cli-bin` bundles, with its shell and patch tools.

    It reads `OPENAI_API_KEY` and `OPENAI_BASE_URL`, and none of the user's Codex settings.
    """

    name = extra = "codex"
    effort_setting = "model_reasoning_effort"
    library = "trio"
    capabilities = Capabilities(supports_attachments=True, supports_streaming=True)
    has_shell = True
    uses_result_tool = False

    def identify(self, model: object) -> ModelName | None:
        name = super().identify(model)
        return name and ModelName("openai", name.model)

    def context_window(self, setup: Setup) -> int | None:
        limit = setup.settings.get("model_auto_compact_token_limit")
        # The runtime compacts at four fifths of a window.
        sizes = setup.settings.get("model_context_window"), limit and limit * 5 // 4
        return min(filter(None, sizes), default=None)

    async def connect(self, setup: Setup) -> Any:
        await self.load("kedi_adapters.codex.driver")
        from kedi_adapters.codex.driver import CodexDriver

        return await CodexDriver.connect(setup)

    async def run(self, turn: Turn) -> None:
        await turn.connection.run(turn)
