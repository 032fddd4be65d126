"""The way from the runtime to the printer, with a bound on what waits for a stalled reader."""

import functools
import sys
import threading
from collections.abc import Callable, Sequence

from kedi_actors.cli.printer import Printer
from kedi_actors.cli.views import View
from kedi_actors.observe.events import AgentEvent, AgentMessageEvent

MAX_BYTES = 64 * 1024 * 1024
MAX_CHATTER_BYTES = 8 * 1024 * 1024
"""Commentary and warnings give way first."""
ENTRY_BYTES = 1024
"""A generous count for all of an entry but its text."""


class Progress:
    """A `Listener`, since through an observer, events would trail the text shown after them."""

    tools = True

    def __init__(self, printer: Printer, view: View) -> None:
        self._printer, self._view = printer, view
        # Reentrant, as a warning can come from the garbage collector.
        self._lock = threading.RLock()
        self._waiting = self._dropped = 0
        self.any_task_started = False

    # From any thread, without blocking.

    def offer(self, events: Sequence[AgentEvent]) -> None:
        self.any_task_started |= events[0].adapter != "host"
        segments = [event for event in events if isinstance(event, AgentMessageEvent)]
        self._post(
            [functools.partial(self._view.event, event) for event in events],
            sum(sys.getsizeof(segment.content) for segment in segments),
            MAX_CHATTER_BYTES if segments and segments[0].phase == "commentary" else MAX_BYTES,
        )

    def warn(self, message: str) -> None:
        job = functools.partial(self._view.warning, message)
        self._post([job], sys.getsizeof(message), MAX_CHATTER_BYTES)

    def _post(self, jobs: Sequence[Callable[[], None]], text_bytes: int, limit: int) -> None:
        size = text_bytes + len(jobs) * ENTRY_BYTES
        with self._lock:
            if self._waiting < limit:  # So a reader that keeps up gets a message of any size.
                self._waiting += size
                self._printer.post(self._write, jobs, size)
                return
            if not self._dropped:
                self._printer.post(self._report_dropped)
            self._dropped += len(jobs)

    # On the printer.

    def _write(self, jobs: Sequence[Callable[[], None]], size: int) -> None:
        for job in jobs:
            job()
        with self._lock:
            self._waiting -= size

    def _report_dropped(self) -> None:
        with self._lock:
            count, self._dropped = self._dropped, 0
        self._view.dropped(count)
