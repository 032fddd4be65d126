"""A server's list of tools, made fit to offer to any provider."""

from typing import Any, Self

import attrs
import trio
from mcp import Client, Tool
from mcp.client import MCPMessage, SendNext

from kedi_actors import text
from kedi_actors.errors import ProfileError
from kedi_actors.log import logger
from kedi_actors.loop.values import ToolSpec
from kedi_actors.policy.graph import suggest
from kedi_actors.policy.mcp_server import McpServer
from kedi_actors.schemas.arguments import ArgumentRules
from kedi_actors.tools.mcp.parameters import flatten
from kedi_actors.tools.mcp.tool import Entry, fit

MAX_TOOLS = 1000
MAX_PAGES = 100
DESCRIPTION_BYTES = 8 * 1024


@attrs.define
class Catalog:
    _instructions: str
    _entries: dict[str, Entry] = attrs.Factory(dict)
    _left_out: dict[str, str] = attrs.Factory(dict)
    """Why each of the server's other tools can't be offered."""
    _warned: bool = False

    @classmethod
    async def read(cls, client: Client, prefix: str | None) -> Self:
        listed = await _listed(client)
        catalog = cls(text.shorten((client.instructions or "").strip(), DESCRIPTION_BYTES))
        names = {name: f"{prefix}_{name}" if prefix else name for name in listed}
        taken = set(names.values())
        for tool in listed.values():
            await trio.lowlevel.checkpoint()
            taken.add(name := fit(names[tool.name], taken))
            try:
                catalog._entries[tool.name] = _entry(tool, name)
            except ProfileError as error:
                # It quotes the server, and may reach a terminal.
                catalog._left_out[tool.name] = text.json_line(str(error))
        return catalog

    def offer(self, server: McpServer) -> list[Entry]:
        """The tools that `server` picks. The first one's description carries the instructions."""
        named = () if isinstance(server.read_only, bool) else server.read_only
        self._check(server, [*(server.tools or ()), *named])
        entries = [
            entry.changed(read_only=True) if server.read_only is True or name in named else entry
            for name, entry in self._entries.items()
            if server.tools is None or name in server.tools
        ]
        if entries and self._instructions:
            covered = ", ".join(entry.spec.name for entry in entries)
            entries[0] = entries[0].changed(
                description=f"{entries[0].spec.description}\n\nInstructions from the server of "
                f"{text.shorten(covered, 512)}:\n{self._instructions}".lstrip()
            )
        return entries

    def _check(self, server: McpServer, names: list[str]) -> None:
        for name in names:
            if why := self._left_out.get(name):
                raise ProfileError(
                    f"{name!r} of the MCP server `{server}` can't be offered: {why} Leave it out."
                )
            if name not in self._entries:
                hint = text.json_line(suggest(name, self._entries))[1:-1]
                raise ProfileError(f"The MCP server `{server}` has no tool named {name!r}. {hint}")
        if server.tools is None and not self._warned:
            self._warned = True
            for name, why in self._left_out.items():
                logger.warning("Left out %.100r of the MCP server `%s`: %s", name, server, why)


def _entry(tool: Tool, name: str) -> Entry:
    if tool.execution and tool.execution.task_support == "required":
        raise ProfileError("It can only be called as an MCP task, and those aren't supported.")
    rules = ArgumentRules(tool.input_schema)
    parameters, forms = flatten(tool.input_schema)
    parts = (text.shorten(part, DESCRIPTION_BYTES) for part in (tool.description, forms) if part)
    hints = (
        tool.annotations.model_dump(by_alias=True, exclude_none=True) if tool.annotations else {}
    )
    return Entry(tool.name, ToolSpec(name, "\n\n".join(parts), parameters), rules, hints)


async def mend_listing(message: MCPMessage[Any], send: SendNext) -> dict[str, Any]:
    """Middleware. Servers leave out a schema's `type`, and the SDK would refuse the whole list."""
    result = await send(message)
    if message.method == "tools/list" and isinstance(tools := result.get("tools"), list):
        for tool in tools:
            match tool:
                case {"inputSchema": dict(schema)}:
                    schema.setdefault("type", "object")
                    tool.pop("outputSchema", None)  # It isn't used.
    return result


async def _listed(client: Client) -> dict[str, Tool]:
    if client.server_capabilities.tools is None:
        raise ProfileError("it offers no tools, and only tools are used")
    tools: dict[str, Tool] = {}
    cursor = None
    for _ in range(MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        if len(tools) > MAX_TOOLS:
            raise ProfileError(f"it lists more than {MAX_TOOLS:,} tools")
        if not (cursor := page.next_cursor):
            return tools
    raise ProfileError(f"its list of tools runs past {MAX_PAGES} pages")
