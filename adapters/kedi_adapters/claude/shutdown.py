"""Ending Claude Code, or only its commands, at once.

Its own ways are too weak: a closed stdin lets it finish the turn, and an interrupt is lost if it
comes early, and doesn't wait for a command's descendants.
"""

import signal
from contextlib import suppress

import psutil
import trio

from kedi_actors.adapter import process_tree


async def shut_down(claude: trio.Process) -> None:
    await _kill(await _pause(claude))


async def end_commands(claude: trio.Process, expected: int) -> bool:
    """Kill its commands, if just that many are in their sandboxes. It's left paused either way.

    With any other number, a call is about to start or has a result on its way, or isn't a command.
    """
    members = await _pause(claude)
    parents = {}
    for member in members:
        with suppress(psutil.Error):
            if member.name() == "bwrap":
                parents[member.pid] = member.ppid()
    # The inner bubblewrap is the sandbox's first process, which the kernel lets end only last.
    sandboxes = {outer for outer in parents.values() if parents.get(outer) == claude.pid}
    if len(sandboxes) != expected:
        return False
    await _kill([member for member in members if member.pid != claude.pid])
    return True


def resume(claude: trio.Process) -> None:
    process_tree.signal_group(claude.pid, signal.SIGCONT)


async def _pause(claude: trio.Process) -> list[psutil.Process]:
    """Returns its tree, to which it can add nothing while it's paused."""
    process_tree.signal_group(claude.pid, signal.SIGSTOP)
    return await process_tree.members(claude)


async def _kill(members: list[psutil.Process]) -> None:
    for member in members:  # A command leads a group, which has any that were born since the look.
        process_tree.signal_group(member.pid, signal.SIGKILL)
    await process_tree.signal_and_wait(members, signal.SIGKILL)
