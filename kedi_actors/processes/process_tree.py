"""Stopping a process, and every process that it started."""

import os
import signal
from contextlib import suppress

import psutil
import trio

from kedi_actors.bridge.threads import run_in_thread
from kedi_actors.processes.commands import is_alive

STEP_SECONDS = 1.0


async def stop_tree(process: trio.Process) -> int | None:
    """Stop the leader of a session: close its stdin, then send SIGTERM, then SIGKILL.

    Returns its exit status if it exited without a signal from here.
    """
    # Shielded and bounded, since whoever stops a process has usually been cancelled.
    with trio.CancelScope(shield=True):
        tree = await members(process)
        if process.stdin:
            await process.stdin.aclose()
        with trio.move_on_after(STEP_SECONDS):
            await process.wait()
        status = process.returncode
        for escalation in (signal.SIGTERM, signal.SIGKILL):
            signal_group(process.pid, escalation)  # For any that were born since the look.
            await signal_and_wait(tree, escalation)
        with trio.move_on_after(STEP_SECONDS):
            await process.wait()
    return status


async def members(process: trio.Process) -> list[psutil.Process]:
    """The live processes in its session, and their descendants in other sessions."""

    def look() -> list[psutil.Process]:
        found: dict[psutil.Process, None] = {}
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):  # It has just exited.
                if os.getsid(pid) == process.pid and (member := psutil.Process(pid)) not in found:
                    found |= dict.fromkeys([member, *member.children(recursive=True)])
        return list(found)

    return await run_in_thread(look, "finding a process's children", charged=False)


def signal_group(leader: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


async def signal_and_wait(tree: list[psutil.Process], number: int) -> None:
    for member in tree:
        with suppress(psutil.Error):
            member.send_signal(number)
    with trio.move_on_after(STEP_SECONDS):
        # Nothing announces the end of a process that isn't our own child.
        while tree := [member for member in tree if is_alive(member)]:  # noqa: ASYNC110
            await trio.sleep(0.005)
