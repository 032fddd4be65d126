"""One tool of an MCP server."""

from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

import attrs

from kedi_actors.actors.journal import Call
from kedi_actors.errors import ProfileError
from kedi_actors.port import ToolSpec
from kedi_actors.schemas import Mismatch
from kedi_actors.tools.approvals import Proposal, approved
from kedi_actors.tools.signature import BadArguments

if TYPE_CHECKING:
    from kedi_actors.tools.mcp.catalog import Entry
    from kedi_actors.tools.mcp.connection import Connection


@attrs.frozen
class McpTool:
    _entry: "Entry"
    _connect: Callable[[], Awaitable["Connection"]]
    """Asked for each call, as the server may have to be started again."""

    @property
    def spec(self) -> ToolSpec:
        return self._entry.spec

    async def run(self, call: Call) -> None:
        arguments = await approved(call, self._review)
        if arguments is None:
            return
        try:
            connection = await self._connect()
        except ProfileError as error:
            call.fail(f"This call never started. {error}")
        else:
            await connection.call(call, self._entry.name, arguments)

    async def _review(self, written: Mapping[str, Any] | str) -> Proposal:
        try:
            # A server's hint that a tool only reads is its own claim, so it counts for nothing.
            return Proposal(await self._entry.rules.check(written), "mutating")
        except Mismatch as error:
            raise BadArguments(f"Invalid arguments for {self.spec.name}: {error}") from None
