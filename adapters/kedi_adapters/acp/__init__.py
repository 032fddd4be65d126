"""A local agent program that speaks the Agent Client Protocol."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from kedi_actors import McpServer
from kedi_actors.adapter import AgentAdapter, Capabilities, Setup, Turn


class ACPAdapter(AgentAdapter):
    """Starts `command` with `args` for each task, in the run's cwd, and stops it afterwards.

    It gets a minimal environment plus `env`, whose values are kept out of errors. Whatever it asks
    permission for passes the approval policies. What it does without asking, nothing here can stop.
    """

    name = extra = "acp"
    library = "trio"
    takes_model = uses_result_tool = False
    manages_context = True
    capabilities = Capabilities(
        supports_tools=False,
        supports_subagents=False,
        supports_background=False,
        supports_live_input=False,
        supports_token_limits=False,
        supports_tool_limits=False,
        supports_sandbox=False,
    )

    def __init__(
        self,
        command: str | os.PathLike[str],
        *,
        args: Sequence[str | os.PathLike[str]] = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        # Same rules, same secrets.
        self._program = McpServer(command=command or "", args=args, env=env)

    async def connect(self, setup: Setup) -> Any:
        await self.load("kedi_adapters.acp.driver")
        from kedi_adapters.acp.driver import ACPDriver

        return ACPDriver.connect(self._program, setup)

    async def run(self, turn: Turn) -> None:
        await turn.connection.run(turn)
