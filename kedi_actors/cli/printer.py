"""The printer: the one thread that writes, so that a slow reader never holds up a run."""

import functools
import queue
import time
from collections.abc import Callable
from typing import ParamSpec

P = ParamSpec("P")

TICK_SECONDS = 0.1


class Printer:
    """Does jobs in the order posted. One that blocks, such as a prompt, holds back the ticks."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self.done = False
        """Whether it has been closed and drained."""

    def post(self, job: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> None:
        """From any thread. Never blocks."""
        self._jobs.put(functools.partial(job, *args, **kwargs))

    def close(self) -> None:
        self._jobs.put(None)

    def serve(self, tick: Callable[[], object], until: Callable[[], bool] = lambda: False) -> None:
        """Block until it's `done`, calling `tick` and `until` every `TICK_SECONDS`."""
        while not (self.done or until()):
            tick()
            due = time.monotonic() + TICK_SECONDS
            while not self.done and (left := due - time.monotonic()) > 0:
                try:
                    job = self._jobs.get(timeout=left)
                except queue.Empty:
                    break
                self._do(job)

    def catch_up(self) -> bool:
        """Do the jobs that are waiting now. Returns whether there were any."""
        waiting = self._jobs.qsize()
        for _ in range(waiting):
            self._do(self._jobs.get())
        return waiting > 0

    def _do(self, job: Callable[[], object] | None) -> None:
        if job is None:
            self.done = True
        elif not self.done:
            job()
