"""Whether a worker's process is still there."""

from contextlib import suppress

import psutil
import trio


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


async def gone(*pids):
    with trio.fail_after(60):
        # Nothing announces the end of a process that isn't our own child.
        while any(map(is_alive, pids)):  # noqa: ASYNC110
            await trio.sleep(0.01)
