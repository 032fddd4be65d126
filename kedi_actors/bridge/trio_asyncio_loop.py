"""trio-asyncio's loop, mended where it differs from a stock one.

All the private names that this takes are here, and tests/bridge fails if one moves. Importing this
module patches asyncio for the whole process, and fails on Python 3.14+.
"""

import asyncio
import contextvars
import heapq
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import attrs
import trio

# On 3.12 and 3.13 it uses deprecated names. As errors, they would leave it half imported.
with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    import trio_asyncio


@asynccontextmanager
async def open_loop() -> AsyncIterator[asyncio.AbstractEventLoop]:
    """For a system task. The exit abandons any asyncio task that is still running."""
    # Never removed, because the loop lasts as long as the Trio run.
    trio.lowlevel.add_instrument(_ProtectChildren(trio.lowlevel.current_task()))
    async with trio_asyncio.open_loop() as loop:
        _drop_cancelled_timers(loop)
        _outlive_exiting_tasks(loop)
        # trio-asyncio's patches miss a module that took `get_running_loop` before they were
        # made, as AnyIO does. This gives the original function the right answer too.
        asyncio._set_running_loop(loop)
        try:
            yield loop
        finally:
            # Its exit would wait for ever on a task that swallows cancellation.
            for task in asyncio.all_tasks(loop):
                asyncio._unregister_task(task)
    asyncio._set_running_loop(None)


@attrs.frozen
class _ProtectChildren(trio.abc.Instrument):
    """Has Trio deliver Ctrl-C to the main task when it lands in one of the loop's own tasks.

    Trio protects a system task but not its children, and a `KeyboardInterrupt` in one of those
    ends the run with `TrioInternalError`. Decorating trio-asyncio's functions instead would also
    change the loops that the application opens.
    """

    _parent: trio.lowlevel.Task

    def task_spawned(self, task: trio.lowlevel.Task) -> None:
        if task.parent_nursery and task.parent_nursery.parent_task is self._parent:
            task._ki_protected = True


def _drop_cancelled_timers(loop: Any) -> None:
    """trio-asyncio keeps each until it is due, with a context that refers to its whole run."""
    cancelled, nothing = 0, contextvars.Context()

    def on_cancel(timer: Any) -> None:
        nonlocal cancelled
        timer._context = nothing
        cancelled += 1
        if 2 * cancelled > len(loop._timers):  # No sooner, so that the cost stays linear.
            # A new list, because a closing loop cancels its timers while it iterates over them.
            loop._timers = [t for t in loop._timers if t is not timer and not t.cancelled()]
            heapq.heapify(loop._timers)
            cancelled = 0

    loop._timer_handle_cancelled = on_cancel


def _outlive_exiting_tasks(loop: Any) -> None:
    """A task that raises `SystemExit` or `KeyboardInterrupt` would crash the Trio run."""
    run_one_callback = loop._main_loop_one

    async def step(no_wait: bool = False) -> None:
        try:
            await run_one_callback(no_wait)
        except trio_asyncio._base.TrioAsyncioExit:  # The `SystemExit` with which it stops itself.
            raise
        except (SystemExit, KeyboardInterrupt):
            pass  # The task keeps the exception for whoever awaits it.

    loop._main_loop_one = step
