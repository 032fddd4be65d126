"""The adapter on the Claude Agent SDK."""

from typing import Any

from kedi_actors.adapter import (
    AgentAdapter,
    Capabilities,
    ModelName,
    Setup,
    Turn,
)


class ClaudeAdapter(AgentAdapter):
    """Runs the SDK's own copy of Claude Code, with its shell and file tools under the ceiling."""

    name = extra = "claude"
    effort_setting = "effort"
    library = "trio"
    capabilities = Capabilities(supports_attachments=True, supports_streaming=True)
    has_shell = True

    def identify(self, model: object) -> ModelName | None:
        name = super().identify(model)
        return name and ModelName("anthropic", name.model)

    async def connect(self, setup: Setup) -> Any:
        await self.load("kedi_adapters.claude.driver")
        from kedi_adapters.claude.driver import ClaudeDriver

        return await ClaudeDriver.connect(setup)

    async def run(self, turn: Turn) -> None:
        await turn.connection.run(turn)
