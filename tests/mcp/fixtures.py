"""What the tests of MCP share."""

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


def user(server, *steps, name="a", **options):
    return agent(name, *steps, "Done.", mcp=[server], **{"approval": "allow"} | options)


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
