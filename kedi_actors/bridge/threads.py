"""Running a plain function in a thread that can be left behind but not lost track of."""

import math
import threading
from collections.abc import Callable
from typing import TypeVar

import sniffio
import trio

from kedi_actors.bridge import ledger

T = TypeVar("T")


async def run_in_thread(fn: Callable[[], T], label: str, *, charged: bool = True) -> T:
    """On cancellation this returns at once, and the ledger lists a charged thread until it ends."""
    token = trio.lowlevel.current_trio_token()
    work = ledger.begin(f"{label} (thread)") if charged else ledger.Work("", label)
    # Taken once: by the thread, which then runs `fn`, or by a cancellation that got there first.
    claim = threading.Lock()

    def run() -> T:
        if not claim.acquire(blocking=False):
            raise RuntimeError("cancelled before it started")
        sniffio.current_async_library_cvar.set(None)
        try:
            return fn()
        finally:
            try:
                token.run_sync_soon(work.end)
            except trio.RunFinishedError:  # Then it's only listed as a straggler.
                work.end()

    try:
        # Budgets bound the number of calls. A shared limiter would let stuck threads, or threads
        # that wait for children, starve all others.
        return await trio.to_thread.run_sync(
            run, abandon_on_cancel=True, limiter=trio.CapacityLimiter(math.inf), thread_name=label
        )
    finally:
        if claim.acquire(blocking=False):
            work.end()
