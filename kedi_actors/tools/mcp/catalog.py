"""A server's list of tools, made fit to offer to any provider."""

import re
import zlib
from collections.abc import Collection

import attrs
import trio
from mcp import Client, Tool

from kedi_actors import text
from kedi_actors.errors import ProfileError
from kedi_actors.log import logger
from kedi_actors.port import ToolSpec
from kedi_actors.schemas.arguments import ArgumentRules

MAX_TOOLS = 1000
MAX_PAGES = 100
DESCRIPTION_BYTES = 8 * 1024

_UNFIT = re.compile(r"[^A-Za-z0-9_-]|^(?![A-Za-z_])")
_NAME_LENGTH = 64


@attrs.frozen
class Entry:
    name: str
    """The server's own name for the tool."""
    spec: ToolSpec
    rules: ArgumentRules


async def read_catalog(client: Client, server: str) -> list[Entry]:
    """A tool whose arguments couldn't be checked is left out, with a warning."""
    listed, catalog = await _listed(client), []
    taken = set(listed)
    for tool in listed.values():
        await trio.lowlevel.checkpoint()
        try:
            rules = ArgumentRules(tool.input_schema)
        except ProfileError as error:
            why = text.json_line(str(error))  # It quotes the server, and may reach a terminal.
            logger.warning("Left out %.100r of the MCP server `%s`: %s", tool.name, server, why)
            continue
        taken.add(name := _fit(tool.name, taken))
        description = text.shorten(tool.description or "", DESCRIPTION_BYTES)
        tool.input_schema.setdefault("properties", {})  # Some providers insist on the key.
        catalog.append(Entry(tool.name, ToolSpec(name, description, tool.input_schema), rules))
    return catalog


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


def _fit(name: str, taken: Collection[str]) -> str:
    """A name that providers accept, and the same one each time that the server starts."""
    fit = _UNFIT.sub("_", name)
    if len(fit) > _NAME_LENGTH or (fit != name and fit in taken):
        return f"{fit[: _NAME_LENGTH - 9]}_{zlib.crc32(text.clean(name).encode()):08x}"
    return fit
