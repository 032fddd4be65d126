"""A worker process, for as long as it's checked out. Everything here but `kill` blocks."""

import os
import signal
from contextlib import ExitStack, suppress

from pydantic_monty import MontySession

_KILL = getattr(signal, "SIGKILL", signal.SIGTERM)


class Worker:
    session: MontySession

    def __init__(self) -> None:
        self._exits = ExitStack()
        self._pid: int | None = None

    def open(self, session: MontySession) -> None:
        self.session = self._exits.enter_context(session)
        self._pid = session.worker_pid  # It can't be read while the worker is busy.

    def close(self) -> None:
        self._pid = None
        self._exits.close()

    def kill(self) -> None:
        """Make whatever another thread has asked of the session raise at once."""
        if pid := self._pid:
            with suppress(ProcessLookupError):
                os.kill(pid, _KILL)
