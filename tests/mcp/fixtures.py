"""What the tests of MCP share."""

import json
import sys
from pathlib import Path

import psutil
import pytest
import trio

from kedi_actors import McpServer
from tests.api.profiles import agent, scripted

SCRIPT = Path(__file__).with_name("server.py")
TOKEN = {"Authorization": "Bearer open-sesame"}

# The SDK stops reading a response once it has its answer, and leaves Trio to close the generators.
OVER_HTTP = pytest.mark.filterwarnings("ignore:Async generator 'http:ResourceWarning")


def stdio(*flags):
    return McpServer(command=sys.executable, args=[SCRIPT, "stdio", *flags], env={"KEY": "hunter2"})


def plain(*tools, script=(), **fields):
    """A server that lists these tools, each a name or a whole definition."""
    listed = [{"name": tool} if isinstance(tool, str) else tool for tool in tools]
    told = json.dumps({"tools": listed, **dict(script)})
    args = ["-S", SCRIPT.with_name("plain_server.py"), told]
    return McpServer(command=sys.executable, args=args, **fields)


def user(server, *steps, name="a", **options):
    servers = server if isinstance(server, list) else [server]
    return agent(name, *steps, "Done.", mcp=servers, **{"approval": "allow"} | options)


def results(profile):
    return profile.model.requests[-1].results


async def play(server, *steps, **options):
    """The results that a model gets for these steps."""
    profile = user(server, *steps, **options)
    await scripted(profile).run("a", "Go.")
    return results(profile)


async def until(condition):
    """Wait for something in another process."""
    with trio.fail_after(30):
        while not condition():  # noqa: ASYNC110
            await trio.sleep(0.005)


async def appears(path):
    await until(path.exists)


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
