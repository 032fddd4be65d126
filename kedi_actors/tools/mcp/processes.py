"""Stopping a server's process, and every process that it started."""

import functools
import os
import signal
from contextlib import suppress
from pathlib import Path

import trio

from kedi_actors.bridge.threads import run_in_thread

STEP_SECONDS = 1.0


async def stop_family(process: trio.Process) -> int | None:
    """Stop the leader of a session: close its stdin, then send SIGTERM, then SIGKILL.

    Returns its exit status if it exited on its own.
    """
    # Shielded and bounded, since whoever stops a server has usually been cancelled.
    with trio.CancelScope(shield=True):
        groups = {process.pid}
        if process.returncode is None:  # Afterwards, its id may be somebody else's.
            look = functools.partial(_groups_below, process.pid)
            groups |= await run_in_thread(look, "finding a server's children", charged=False)
        assert process.stdin
        await process.stdin.aclose()
        with trio.move_on_after(STEP_SECONDS):
            await process.wait()
        status = process.returncode
        for escalation in (signal.SIGTERM, signal.SIGKILL):
            groups = {group for group in groups if _signal(group, escalation)}
            with trio.move_on_after(STEP_SECONDS):
                await process.wait()
                # Nothing announces the end of a process that isn't our own child.
                while groups := {group for group in groups if _signal(group, 0)}:  # noqa: ASYNC110
                    await trio.sleep(0.01)
    return status


def _signal(group: int, number: int) -> bool:
    """Whether there was anyone in the group to get it."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _groups_below(pid: int) -> set[int]:
    """The groups of descendants that have detached, as a browser does. Only Linux tells."""
    groups, pending = set(), [pid]
    while pending:
        with suppress(OSError):  # It has just exited.
            groups.add(os.getpgid(parent := pending.pop()))
            for listing in Path(f"/proc/{parent}/task").glob("*/children"):
                pending += map(int, listing.read_text().split())
    return groups - {os.getpgrp()}
