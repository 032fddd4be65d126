"""The tool calls of a trial. Each reports to its trial as it begins and as it ends."""

import os
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import anyio

from benchmarks.probe import Call

PLAIN = ("async", "async", "slow to clean up", "slow to clean up", "threaded")
NESTED = ("command", "nested thread", "threaded", "async")
_THREAD_SECONDS, _COMMAND_SECONDS = 0.0005, 0.003
"""For each unit of a call's length. A command lasts longer, since it's slow to launch."""


class Work:
    def __init__(self, trial, key, kind, length):
        self.call = Call(f"call_{key}", "compute" if kind == "threaded" else "fetch", {"key": key})
        self.result = f"<result of {key}>"
        self.started = self.finished = False
        self._trial, self._kind, self._length = trial, kind, length
        self._in_tool = self._in_thread = False
        self._fifo = None

    async def run(self):
        with self._running():
            if self._kind == "command":
                await self._command()
            elif self._kind == "nested thread":
                # This is what becomes of an AnyIO thread under asyncio's gather or wait_for.
                await anyio.to_thread.run_sync(self._sleep, abandon_on_cancel=True)
            else:
                await self._pause()
        return self.result

    def run_in_thread(self):
        with self._running():
            self._sleep()
        return self.result

    def is_running(self):
        return self._in_tool or self._in_thread or self._is_command_running()

    def close(self):
        fifo, self._fifo = self._fifo, None
        if fifo is not None:
            os.close(fifo)

    @contextmanager
    def _running(self):
        self._trial.began(self)
        self.started = self._in_tool = True
        try:
            yield
            self.finished = True
        finally:
            self._in_tool = False
            self._trial.cue.tick()

    async def _pause(self):
        try:
            await self._trial.pause(self._length)
        except anyio.get_cancelled_exc_class():
            if self._kind == "slow to clean up":
                with anyio.CancelScope(shield=True):  # As a tool that must undo something does.
                    await self._trial.pause(1 + self._length // 2)
            raise

    def _sleep(self):
        self._trial.check_not_stopped(self)
        self._in_thread = True
        time.sleep(self._length * _THREAD_SECONDS)
        self._in_thread = False

    async def _command(self):
        """A shell with a child. They hold a FIFO open until the last of them ends.

        The shell opens it itself. Other trials' forks would briefly hold a pipe that we passed.
        """
        path = Path(tempfile.gettempdir(), uuid.uuid4().hex)
        os.mkfifo(path)
        self._fifo = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        script = f'exec 9<>"$0"; sleep {(1 + self._length) * _COMMAND_SECONDS:.3f} & wait'
        try:
            await anyio.run_process(["sh", "-c", script, path])
        finally:
            path.unlink()  # noqa: ASYNC240  (It must not be cancelled.)

    def _is_command_running(self):
        try:
            return self._fifo is not None and bool(os.read(self._fifo, 1))
        except BlockingIOError:  # Only a FIFO that has a writer would block.
            return True
