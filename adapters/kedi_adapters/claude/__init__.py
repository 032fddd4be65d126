"""The adapter on the Claude Agent SDK."""

from typing import Any

from kedi_actors.adapter import Adapter
from kedi_actors.bridge.host import Host
from kedi_actors.models.prices import ModelName
from kedi_actors.port import Driver, Setup
from kedi_adapters.claude.session import Session


class ClaudeAdapter(Adapter):
    """Runs the SDK's own copy of Claude Code, with its shell and file tools under the ceiling."""

    name = extra = "claude"
    has_shell = True

    def identify(self, model: object) -> ModelName | None:
        name = super().identify(model)
        return name and ModelName("anthropic", name.model)

    async def connect(self, setup: Setup, host: Host) -> Driver:
        await self.load("kedi_adapters.claude.driver")
        from kedi_adapters.claude.driver import ClaudeDriver

        return await ClaudeDriver.connect(setup, host)

    def dump_state(self, state: Session) -> Any:
        return state.model_dump(mode="json")

    def load_state(self, stored: Any) -> Session:
        return Session.model_validate(stored)
