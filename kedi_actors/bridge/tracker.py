"""A tracker: the threads and processes that one call has started, and its line in the ledger.

The hooks in `hooks.py` find the tracker in the context, and report to it. It has two endings. If
the call returns, `release` gives everything to the application. If the call is cut off, `stop` and
`join` follow its own cleanup, and the line stays in the ledger until all of it has really ended.
"""

import contextvars
import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import trio

from kedi_actors.bridge.crossing import post
from kedi_actors.bridge.ledger import Ledger, Work, current_ledger
from kedi_actors.processes.commands import Commands, ProcessTable

GRACE_SECONDS = 1.0
"""From SIGTERM to SIGKILL."""

current_tracker: contextvars.ContextVar["Tracker | None"] = contextvars.ContextVar(
    "kedi_tracker", default=None
)


def current(context: contextvars.Context | None = None) -> "Tracker | None":
    """The tracker that answers for whatever is started in `context`, or else here."""
    if context is None:
        tracker, ledger = current_tracker.get(), current_ledger.get()
    else:
        tracker, ledger = context.get(current_tracker), context.get(current_ledger)
    # A run that a tool starts inherits the tool's context, but has a ledger of its own.
    return tracker if tracker and not tracker._closed and tracker._ledger is ledger else None


@contextmanager
def detached() -> Iterator[None]:
    """Inside a tool, start tasks, threads or processes that no stop cancels, ends or waits for.

    Use it for what other calls share, such as a client that is opened on first use. Runs that are
    started inside it are still descendants of the tool's task.
    """
    token = current_tracker.set(None)
    try:
        yield
    finally:
        current_tracker.reset(token)


class Tracker:
    """Create it on Trio. The methods down to `release` may be called from any thread."""

    # Class attributes, so that a call that starts nothing doesn't pay for them.
    _work: Work | None = None
    commands: Commands | None = None
    cancelled_at: float | None = None
    _stopping = _joining = _closed = False
    forced = False
    """Its commands were ended at the bound, while the call was still running."""

    def __init__(self, label: str, *, is_call: bool = True) -> None:
        self._label = label
        self.is_call = is_call
        """False for an adapter's job, which looks after its own processes and Trio threads."""
        self._ledger = current_ledger.get()
        self._token = trio.lowlevel.current_trio_token()
        self._threads: set[Future[Any]] | None = None
        self._lock = threading.Lock()

    def watch(self, future: Future[Any]) -> None:
        """Add work that is queued for a thread, or is running on one."""
        with self._lock:
            if self._threads is None:
                self._threads = set()
            self._threads.add(future)
        future.add_done_callback(self._thread_ended)
        if self._stopping and self._joining:
            future.cancel()

    def mark(self) -> str:
        """The environment variable for a process that is about to be launched."""
        with self._lock:
            if self.commands is None:
                self.commands = Commands(self._close_if_idle)
                post(self._token, self._list_lazily)
            return self.commands.mark

    def launched(self, pid: int) -> None:
        if commands := self.commands:
            commands.add(pid)
            if self._stopping:
                commands.end(GRACE_SECONDS)

    def stop(self, grace: float = GRACE_SECONDS) -> None:
        """Drop the work that is still queued, and end the processes, now and as they appear."""
        with self._lock:
            if self._closed:
                return
            self._stopping = True
            threads = list(self._threads or ())
            if self.commands:
                self.commands.end(grace)
        for future in threads:
            future.cancel()

    def join(self) -> None:
        """The call is over. Leave the ledger once all that it started is over too."""
        self._joining = True
        self._close_if_idle()

    def release(self) -> None:
        """The call has ended by itself. Only what a stop has begun to end is still waited for."""
        with self._lock:
            if not self._stopping:
                self._close()
        self.join()

    def _thread_ended(self, future: Future[Any]) -> None:
        with self._lock:
            if self._threads:
                self._threads.discard(future)
        self._close_if_idle()

    def _close_if_idle(self) -> None:
        with self._lock:
            if self._joining and not (self._threads or (self.commands and self.commands.ending)):
                self._close()

    def _close(self) -> None:
        if not self._closed and (self._work or self.commands):
            try:
                self._token.run_sync_soon(self._unlist)
            except trio.RunFinishedError:  # Then it's only listed as a straggler.
                self._unlist()
        self._closed, self._threads, self.commands = True, None, None

    # On Trio.

    def begin(self, cancel: Callable[[], None] | None = None) -> Work:
        """Take a line in the ledger."""
        self._work = work = (Ledger() if self._ledger is None else self._ledger).begin(self._label)
        work.cancel, work.force, work.insist = cancel or self.before_cancel, self._force, self.kill
        work.of_call = self.is_call
        return work

    def before_cancel(self) -> None:
        """The call's cleanup may kill a parent, and an orphan with no mark couldn't be found."""
        if self.cancelled_at is None:
            self.cancelled_at = trio.current_time()
            self._find_commands(orphans=False)

    def kill(self) -> None:
        if self.commands:
            self.forced = True
            self.stop(grace=0)

    def _force(self) -> bool:
        if not self._find_commands(orphans=True):
            return False
        self.forced = True
        # SIGKILL has to come within the next bound, which is as long as the one that has passed.
        bound = math.inf if self.cancelled_at is None else trio.current_time() - self.cancelled_at
        self.stop(min(GRACE_SECONDS, bound / 2))
        return True

    def _find_commands(self, *, orphans: bool) -> bool:
        commands = self.commands
        try:
            return bool(commands and commands.find(_process_table(), orphans=orphans))
        except OSError:  # Out of file descriptors, say, which mustn't break a teardown.
            return True

    def _list_lazily(self) -> None:
        if self._work is None and not self._closed:
            self._label = f"what {self._label} started"
            self.begin()

    def _unlist(self) -> None:
        work, self._work = self._work, None
        if work:
            work.end()

    # Around a call that runs on Trio. Most start nothing, and never need a line in the ledger.

    def __enter__(self) -> None:
        current_tracker.set(self)

    @trio.lowlevel.enable_ki_protection
    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not (self._threads or self.commands):
            self._closed = True
        elif isinstance(error, KeyboardInterrupt) or (
            error is not None and trio.current_effective_deadline() == -math.inf
        ):
            self._list_lazily()
            self.stop()
            self.join()
        else:
            self.release()


_table: trio.lowlevel.RunVar[ProcessTable | None] = trio.lowlevel.RunVar("kedi_processes", None)


def _process_table() -> ProcessTable:
    """A teardown reaches all its calls in one step, and they share one look."""
    if (table := _table.get()) is None:
        _table.set(table := ProcessTable())
        trio.lowlevel.current_trio_token().run_sync_soon(_table.set, None)
    return table
