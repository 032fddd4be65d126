"""Threads that can be left behind, so that a stuck one doesn't keep the process alive."""

import collections
import concurrent.futures
import functools
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import sniffio
import trio

from kedi_actors.bridge import hooks
from kedi_actors.bridge.tracker import Tracker, current_tracker

T = TypeVar("T")

POOL_THREADS = 40


async def run_in_thread(fn: Callable[[], T], label: str, *, charged: bool = True) -> T:
    """On cancellation this returns at once, and the ledger lists a charged thread until it ends."""
    tracker = Tracker(f"{label} (thread)") if charged else None
    if tracker:
        tracker.begin()
    # Taken once: by the thread, which then runs `fn`, or by a cancellation that got there first.
    claim = threading.Lock()

    def run() -> T:
        if not claim.acquire(blocking=False):
            raise RuntimeError("cancelled before it started")
        sniffio.current_async_library_cvar.set(None)
        current_tracker.set(tracker)
        try:
            return fn()
        finally:
            if tracker:
                tracker.release()

    outer = current_tracker.set(None)  # The caller's tracker doesn't answer for this thread.
    try:
        # Budgets bound the number of calls. A shared limiter would let stuck threads, or threads
        # that wait for children, starve all others.
        return await trio.to_thread.run_sync(
            run, abandon_on_cancel=True, limiter=trio.CapacityLimiter(math.inf), thread_name=label
        )
    finally:
        current_tracker.reset(outer)
        if claim.acquire(blocking=False) and tracker:
            tracker.release()


class DaemonPool(concurrent.futures.Executor):
    """The default executor of a bridge loop. The stock one's threads are joined at exit."""

    def __init__(self) -> None:
        self._queue: collections.deque[tuple[Future[Any], Callable[[], Any]]] = collections.deque()
        self._lock, self._threads = threading.Lock(), 0

    def submit(self, fn: Callable[..., T], /, *args: Any, **options: Any) -> Future[T]:
        future = Future[T]()
        with self._lock:
            if self._threads < POOL_THREADS:
                trio.lowlevel.start_thread_soon(self._serve, lambda result: result.unwrap())
                self._threads += 1
            self._queue.append((future, functools.partial(fn, *args, **options)))
        return future

    def _serve(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._threads -= 1
                    return
                future, fn = self._queue.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(fn())
                except BaseException as error:
                    future.set_exception(error)


hooks.wrap(DaemonPool, "submit", hooks.submit_to_threads)
