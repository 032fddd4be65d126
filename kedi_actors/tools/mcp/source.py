"""A profile's MCP servers, as a source of tools."""

import functools
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import trio

from kedi_actors.actors.role import Tool
from kedi_actors.actors.services import Services
from kedi_actors.bridge.threads import run_in_thread
from kedi_actors.errors import KediError, ProfileError
from kedi_actors.policy.mcp_server import McpServer
from kedi_actors.port import Serve
from kedi_actors.tools.mcp.tool import McpTool

if TYPE_CHECKING:
    from kedi_actors.tools.mcp.connection import Connection


@attrs.frozen
class McpSource:
    _servers: tuple[McpServer, ...]

    async def tools(self, services: Services, cwd: Path | None) -> list[Tool]:
        offers: dict[McpServer, list[McpTool]] = {server: [] for server in self._servers}
        errors: list[KediError] = []

        async def gather(server: McpServer) -> None:
            connect = functools.partial(_connect, services, server, None if server.url else cwd)
            try:
                offers[server] += [McpTool(entry, connect) for entry in (await connect()).catalog]
            except KediError as error:
                errors.append(error)
                nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            for server in offers:
                nursery.start_soon(gather, server)
        if errors:
            raise errors[0]
        _check_names(offers)
        return [tool for tools in offers.values() for tool in tools]


def _check_names(offers: dict[McpServer, list[McpTool]]) -> None:
    # Renaming one would change which of the two an approval handler takes itself to be allowing.
    owners: dict[str, McpServer] = {}
    for server, tools in offers.items():
        for name in (tool.spec.name for tool in tools):
            if (first := owners.setdefault(name, server)) is not server:
                raise ProfileError(
                    f"The MCP servers `{first}` and `{server}` both have a tool named {name!r}. "
                    "Give each server to a profile of its own."
                )


async def _connect(services: Services, server: McpServer, cwd: Path | None) -> "Connection":
    """The one live connection to this server in this folder."""
    serve: Serve[Connection] = functools.partial(_serve, server, cwd)
    while (connection := await services.get((server, cwd), serve)).lost.is_set():
        await connection.ended.wait()
    return connection


async def _serve(
    server: McpServer, cwd: Path | None, started: Callable[["Connection"], None]
) -> None:
    # The SDK takes over a second to load.
    load = functools.partial(importlib.import_module, "kedi_actors.tools.mcp.connection")
    module = await run_in_thread(load, "loading the MCP SDK", charged=False)
    await module.Connection(server, cwd).serve(started)
