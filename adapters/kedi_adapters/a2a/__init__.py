"""A remote agent that speaks the Agent2Agent protocol."""

import hashlib
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from kedi_actors import McpServer, ProfileError
from kedi_actors.adapter import AgentAdapter, Capabilities, Setup, Turn


class A2AAdapter(AgentAdapter):
    """Gives each task to the agent at `url`, which may also be the address of its `.json` card.

    `headers` go with every request, to that origin only, and their values are kept out of errors.
    The agent's model and tools are its own: no approval policy sees what it does.
    """

    name = extra = "a2a"
    library = "trio"
    takes_model = uses_result_tool = False
    manages_context = True
    capabilities = Capabilities(
        supports_tools=False,
        supports_subagents=False,
        supports_background=False,
        supports_live_input=False,
        supports_stream_events=False,  # A status update may be a message, a token or a thought.
        supports_token_limits=False,
        supports_tool_limits=False,
        supports_sandbox=False,
    )

    def __init__(self, url: str, *, headers: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self._address = McpServer(url=url or "", headers=headers)  # Same rules, same secrets.
        parts = urlsplit(url)
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ProfileError(
                "The url of an A2A agent can't have a user, a query or a fragment. "
                "Put credentials in headers."
            )

    @property
    def format(self) -> str:
        # A context means nothing to another agent, which might well accept it without a word.
        return f"a2a-{hashlib.sha256(str(self._address.url).encode()).hexdigest()[:12]}"

    async def connect(self, setup: Setup) -> Any:
        await self.load("kedi_adapters.a2a.driver")
        from kedi_adapters.a2a.driver import A2ADriver

        return await A2ADriver.connect(self._address)

    async def run(self, turn: Turn) -> None:
        await turn.connection.run(turn)
