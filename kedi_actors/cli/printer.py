"""The printer: the one thread that writes, so that a slow reader never holds up a run."""

import functools
import math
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

    def post(self, job: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> None:
        """From any thread. Never blocks."""
        self._jobs.put(functools.partial(job, *args, **kwargs))

    def close(self) -> None:
        self._jobs.put(None)

    def serve(self, tick: Callable[[], object]) -> None:
        """Block until closed and drained, calling `tick` every `TICK_SECONDS`."""
        due = -math.inf
        while True:
            if time.monotonic() >= due:
                tick()
                due = time.monotonic() + TICK_SECONDS
            try:
                job = self._jobs.get(timeout=max(due - time.monotonic(), 0))
            except queue.Empty:
                continue
            if job is None:
                return
            job()
