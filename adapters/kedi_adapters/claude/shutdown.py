"""Ending Claude Code at once. A closed stdin would let it finish the turn first."""

import os
import signal
from contextlib import suppress

import psutil
import trio

from kedi_actors.processes import process_tree
from kedi_adapters.claude.launch import BINARY

_EXIT_SECONDS = 2.5


async def shut_down(process: trio.Process, mid_call: bool) -> None:
    members = await _freeze(process)
    if mid_call:
        # Only an exit of its own removes the placeholders that a command's sandbox put in the cwd.
        with suppress(psutil.Error, StopIteration):
            leader = psutil.Process(process.pid)
            claude = next(
                p for p in (leader, *leader.children()) if p.cmdline()[:1] == [str(BINARY)]
            )
            await process_tree.signal_and_wait(claude.children(recursive=True), signal.SIGKILL)
            claude.terminate()
            _signal_group(process, signal.SIGCONT)
            with trio.move_on_after(_EXIT_SECONDS):
                await process.wait()
        members += await _freeze(process)
    await process_tree.signal_and_wait(members, signal.SIGKILL)


async def _freeze(process: trio.Process) -> list[psutil.Process]:
    """List its process tree, with it paused so that it starts nothing meanwhile."""
    _signal_group(process, signal.SIGSTOP)
    return await process_tree.members(process)


def _signal_group(process: trio.Process, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)
