"""The two ways in which a model reaches its tools, and a look at the processes of a run."""

import json
from contextlib import suppress

import psutil
import pytest
import trio

from tests.model_server import Call

SCRIPTING = "gpt-5.6-luna"
"""Codex knows this model, and offers it every tool through JavaScript."""
UNKNOWN = "house-model"
both_routes = pytest.mark.parametrize("model", [SCRIPTING, UNKNOWN])


def script(source):
    return Call.freeform("exec", source)


def js(tool, arguments):
    return f"tools.{tool}({json.dumps(arguments)})"


def call(model, tool, /, **arguments):
    if model == SCRIPTING:
        return script(f"text(await {js(tool, arguments)})")
    return Call(tool, **arguments)


def shell(model, command, **options):
    return call(model, "exec_command", cmd=command, **options)


def new_file(path):
    return f"*** Begin Patch\n*** Add File: {path}\n+written\n*** End Patch"


def patch(path):
    return script(f"text(await {js('apply_patch', new_file(path))})")


def child_of(parent, word):
    """The one with this word in its command. Others may come and go meanwhile."""
    found = []
    for process in parent.children():
        with suppress(psutil.Error):
            if word in " ".join(process.cmdline()):
                found.append(process)
    [child] = found
    return child


def app_server():
    return child_of(psutil.Process(), " app-server")


async def command_running(name):
    """Wait for a process of this name below Codex. Returns all that the command consists of."""
    while True:
        with suppress(psutil.Error):
            if any(process.name() == name for process in psutil.Process().children(recursive=True)):
                for helper in app_server().children():
                    below = helper.children(recursive=True)
                    if name in [process.name() for process in below]:
                        return [helper, *below]
        await trio.sleep(0.05)


def alive(processes):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return [process for process in processes if is_alive(process)]


async def all_ended(processes):
    while alive(processes):  # noqa: ASYNC110
        await trio.sleep(0.01)
