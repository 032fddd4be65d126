"""A profile's MCP servers, as a source of tools."""

import functools
import importlib
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import attrs
import trio

from kedi_actors.bridge.service import Serve, Services
from kedi_actors.bridge.threads import run_in_thread
from kedi_actors.errors import KediError
from kedi_actors.policy.mcp_server import McpServer
from kedi_actors.tools.mcp.tool import Entry, McpTool, fit
from kedi_actors.tools.toolbox import Tool

if TYPE_CHECKING:
    from kedi_actors.tools.mcp.connection import Connection


@attrs.frozen
class McpSource:
    _servers: tuple[McpServer, ...]

    async def tools(self, services: Services, cwd: Path | None) -> list[Tool]:
        offers: dict[McpServer, list[Entry]] = {server: [] for server in self._servers}
        connect = {
            server: functools.partial(
                _connect, services, _shared(server), None if server.url else cwd
            )
            for server in offers
        }
        errors: list[KediError] = []

        async def gather(server: McpServer) -> None:
            try:
                offers[server] = (await connect[server]()).catalog.offer(server)
            except KediError as error:
                errors.append(error)
                nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            for server in offers:
                nursery.start_soon(gather, server)
        if errors:
            raise errors[0]
        _tell_apart(list(offers.values()))
        labels = {server: str(server) for server in offers}
        return [
            McpTool(entry, labels[server], connect[server])
            for server, entries in offers.items()
            for entry in entries
        ]


def _shared(server: McpServer) -> McpServer:
    """Profiles that pick different tools of one server still share its process and its state."""
    return attrs.evolve(server, tools=None, read_only=False)


def _tell_apart(offers: list[list[Entry]]) -> None:
    """No tool keeps a name that another has, so a handler can't allow one in mistake for it."""
    counts = Counter(entry.spec.name for entries in offers for entry in entries)
    for number, entries in enumerate(offers, 1):
        for index, entry in enumerate(entries):
            if counts[entry.spec.name] > 1:
                entries[index] = entry.changed(name=fit(f"mcp{number}_{entry.spec.name}", counts))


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
