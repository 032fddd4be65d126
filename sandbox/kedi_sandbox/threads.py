"""Waiting for one of Monty's blocking calls, none of which can be cancelled."""

from collections.abc import Callable
from typing import Any, TypeVar

import outcome
import trio

T = TypeVar("T")


@trio.lowlevel.enable_ki_protection
async def join_thread(fn: Callable[[], T], on_cancel: Callable[[], None] = lambda: None) -> T:
    """Run `fn` in a thread to its end, even if cancelled, which calls `on_cancel` to hurry it.

    Unlike `trio.to_thread`, this starts in a cancelled scope too, and queues behind no limiter.
    """
    task, token = trio.lowlevel.current_task(), trio.lowlevel.current_trio_token()
    cancellations: list[trio.lowlevel.RaiseCancelT] = []

    def deliver(result: outcome.Outcome[T]) -> None:
        token.run_sync_soon(trio.lowlevel.reschedule, task, outcome.Value(result))

    def abort(raise_cancel: trio.lowlevel.RaiseCancelT) -> trio.lowlevel.Abort:
        cancellations.append(raise_cancel)
        on_cancel()
        return trio.lowlevel.Abort.FAILED

    trio.lowlevel.start_thread_soon(fn, deliver, name="sandbox")
    result: outcome.Outcome[Any] = await trio.lowlevel.wait_task_rescheduled(abort)
    for raise_cancel in cancellations:
        raise_cancel()
    value: T = result.unwrap()
    return value
