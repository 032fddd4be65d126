"""`kedi-actors run` and `chat`: one program, from loading it to its exit status."""

import math
import os
import signal
from collections.abc import AsyncIterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import trio
from rich.console import Console

from kedi_actors.cli import notices, status, terminal, views
from kedi_actors.cli.approver import Approver
from kedi_actors.cli.controls import Controls
from kedi_actors.cli.limits import Limits, explained
from kedi_actors.cli.printer import Printer
from kedi_actors.cli.progress import Progress
from kedi_actors.errors import KediError
from kedi_actors.lang.program import Program, load_program
from kedi_actors.observe.events import listeners

if TYPE_CHECKING:
    from kedi_actors.cli.stored import Stored

DRAIN_SECONDS = 2


class _OutOfTime(KediError):
    """Never bad input, even if a slow start left no time for any task."""


class Execution:
    """A signal or a failed write cancels the program, and the exit waits for its teardown."""

    def __init__(self, limits: Limits, as_json_lines: bool = False) -> None:
        self._limits, self._printer = limits, Printer()
        self._controls = Controls(self._printer)
        self._steers = not as_json_lines and views.can_steer()
        self._view = views.JsonView() if as_json_lines else self._choose_view()
        self._progress = Progress(self._printer, self._view)
        self._working, self._printing = trio.CancelScope(), trio.CancelScope()
        self._worked = trio.Event()
        self._status = status.OK
        self._signal: signal.Signals | None = None
        self._crash: Exception | None = None

    def run(
        self,
        path: Path,
        variables: Mapping[str, str],
        *,
        model: str | None,
        approve: bool,
        state: Path | None,
        stored: "Stored | None" = None,
    ) -> int:
        """Return the exit status. An `OSError` means that output couldn't be written."""
        approver = Approver(self._printer, self._view.ask)
        approver.stored = stored
        keyboard = terminal.borrowed() if self._steers else nullcontext()
        with keyboard, notices.forwarded(self._progress.warn):
            try:
                program = load_program(
                    path,
                    model=model,
                    store=stored.url if stored else None,
                    key=stored.key if stored else None,
                    show=lambda text: self._printer.post(self._view.show, text),
                    on_message=lambda sent: self._printer.post(self._view.task_message, sent),
                    on_task=lambda name, task: self._printer.post(self._view.named, name, task),
                    approval="allow" if approve else approver,
                    subagent_state_path=state,
                    **self._limits.runtime_options(),
                )
            except KediError as error:
                self._view.error(str(error), status.BAD_INPUT)
                return status.BAD_INPUT
            if stored:
                stored.announce()
            self._limits.apply_to_roots(program)
            trio.run(self._supervise, program, variables)
        if self._printing.cancelled_caught:
            os._exit(self._status)  # The printer is stuck in a write, and a flush would be too.
        if self._crash:
            raise self._crash
        return self._status

    def _choose_view(self) -> views.View:
        if self._steers:
            from kedi_actors.cli.interactive import SteeringView  # Loads prompt_toolkit.

            return SteeringView(Console(stderr=True), self._controls)
        return views.TreeView(Console(stderr=True)) if views.can_draw() else views.LinesView()

    async def _perform(self, program: Program, variables: Mapping[str, str]) -> object:
        with trio.move_on_after(self._limits.seconds or math.inf):
            return await program.run_program(**variables)
        raise _OutOfTime(f"The program ran for {self._limits.seconds:g} s. Raise --timeout.")

    async def _supervise(self, program: Program, variables: Mapping[str, str]) -> None:
        with trio.open_signal_receiver(*_stop_signals()) as signals:
            async with trio.open_nursery() as listening:
                listening.start_soon(self._listen, signals)
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._print, program)
                    nursery.start_soon(self._work, program, variables)
                listening.cancel_scope.cancel()

    async def _listen(self, signals: AsyncIterator[int]) -> None:
        # Later signals go unread: the teardown is bounded, and cutting it short would leak work.
        self._signal = signal.Signals(await anext(signals))
        self._status = status.SIGNALLED + self._signal
        self._view.hurried = True
        self._working.cancel()
        await self._worked.wait()
        self._printing.relative_deadline = DRAIN_SECONDS

    async def _print(self, program: Program) -> None:
        def serve() -> None:
            try:
                self._view.serve(self._printer, program.statistics)
            finally:
                self._view.pause()

        with self._printing:
            try:
                # Abandoned only after a signal, if nothing reads the output.
                await trio.to_thread.run_sync(serve, abandon_on_cancel=True)
            except Exception as error:
                self._crash = None if self._signal else error
                self._working.cancel()

    async def _work(self, program: Program, variables: Mapping[str, str]) -> None:
        value: object = None
        failure: Exception | None = None
        listeners.set((*listeners.get(), self._progress))
        with self._working:
            async with self._controls.over(program):
                try:
                    value = await self._perform(program, variables)
                except Exception as error:
                    failure = error
        self._printer.post(self._view.finish)
        if self._signal:
            self._printer.post(self._view.error, f"Stopped by {self._signal.name}.", self._status)
        elif isinstance(failure, KediError):
            began = self._progress.any_task_started or isinstance(failure, _OutOfTime)
            self._status = status.FAILED if began else status.BAD_INPUT
            self._printer.post(self._view.error, explained(failure), self._status)
        elif failure:
            self._crash = failure
        else:
            self._printer.post(self._view.result, value)
        self._printer.close()
        self._worked.set()


def _stop_signals() -> list[signal.Signals]:
    hangup = getattr(signal, "SIGHUP", None)  # Windows has none, and nohup has it ignored.
    heard = [hangup] if hangup and signal.getsignal(hangup) is not signal.SIG_IGN else []
    return [signal.SIGINT, signal.SIGTERM, *heard]
