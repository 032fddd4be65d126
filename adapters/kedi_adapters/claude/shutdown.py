"""Ending Claude Code at once. A closed stdin would let it finish the turn first."""

import os
import signal
from contextlib import suppress

import trio

from kedi_actors.adapter import process_tree


async def shut_down(process: trio.Process) -> None:
    with suppress(ProcessLookupError, PermissionError):  # Paused, it starts nothing meanwhile.
        os.killpg(process.pid, signal.SIGSTOP)
    await process_tree.signal_and_wait(await process_tree.members(process), signal.SIGKILL)
