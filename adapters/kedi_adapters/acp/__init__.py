"""A local agent program that speaks the Agent Client Protocol."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from kedi_actors.adapter import Adapter
from kedi_actors.bridge.host import Host
from kedi_actors.policy.mcp_server import McpServer
from kedi_actors.port import Capabilities, Driver, Setup
from kedi_adapters.briefing import Memory


class ACPAdapter(Adapter):
    """Starts `command` with `args` for each task, in the run's cwd, and stops it afterwards.

    It gets a minimal environment plus `env`, whose values are kept out of errors. Whatever it asks
    permission for passes the approval policies. What it does without asking, nothing here can stop.
    """

    name = extra = "acp"
    needs_stand_in = takes_model = False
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

    def dump_state(self, state: Memory) -> Any:
        return state.dump()

    def load_state(self, stored: Any) -> Memory:
        return Memory.load(stored)

    async def connect(self, setup: Setup, host: Host) -> Driver:
        await self.load("kedi_adapters.acp.driver")
        from kedi_adapters.acp.driver import ACPDriver

        return ACPDriver.connect(self._program, setup)
