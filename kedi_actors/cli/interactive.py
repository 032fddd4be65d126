"""The live tree with an input line beneath it, from which a person steers any task."""

import functools
import sys
from collections.abc import Callable

from prompt_toolkit.formatted_text import ANSI
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from kedi_actors.actors.mailbox import Receipt
from kedi_actors.cli import escapes, terminal, tree
from kedi_actors.cli.board import Run
from kedi_actors.cli.controls import Controls
from kedi_actors.cli.keyboard import MOST_ROWS, InputLine
from kedi_actors.cli.printer import Printer
from kedi_actors.cli.prompt import WITHDRAWN, Question
from kedi_actors.cli.views import TreeView
from kedi_actors.observe.events import AgentEvent, AgentInputEvent
from kedi_actors.runtime.handle import SubagentTask
from kedi_actors.runtime.session import Session
from kedi_actors.runtime.state import RuntimeStatistics
from kedi_actors.text import labelled


class SteeringView(TreeView):
    """In the background it only prints results, until the command has the terminal again."""

    KEYS: tuple[str, ...] = (
        "Up/Down pick", "Enter send", "^R redirect", "^O wrap up", "^X cancel",
        "^T transcript", "^C quit",
    )  # fmt: skip

    def __init__(self, console: Console, controls: Controls) -> None:
        super().__init__(console)
        self._controls = controls
        self._line = line = InputLine(self._label, self._above, self._below)
        self._picked: Run | None = None
        self._pinned = False
        """Whether the person chose it. Otherwise it moves on when its task ends."""
        self._doomed: Run | None = None
        """The task for which ^X has been pressed once."""
        self._question: Question | None = None
        self._set_aside = False
        """Whether the person has left that question, to steer."""
        self._awaited: dict[str, str] = {}
        """The task for each message typed here whose fate isn't known yet."""
        self._fates: dict[str, str] = {}
        self._finished = self._ended_in_mid_line = False
        self._suspending = self._input_ended = False
        self._prompt.ways_out |= {"tab": self._pick_asker, "c-z": self._suspend}
        line.buffer.on_text_changed += self._typed
        line.bind("up", lambda: self._move(-1))
        line.bind("down", lambda: self._move(1))
        line.bind("enter", lambda: self._send(interrupt=False))
        line.bind("c-r", lambda: self._send(interrupt=True))
        line.bind("c-o", self._wrap_up)
        line.bind("c-x", self._cancel)
        line.bind("c-t", self._open_transcript)
        line.bind("tab", self._return_to_question)
        line.bind("c-z", self._suspend)
        line.bind("c-s", lambda: None)  # It would begin a search, of a history that isn't kept.

    # As a view.

    def serve(self, printer: Printer, statistics: Callable[[], RuntimeStatistics]) -> None:
        while not printer.done:
            printer.serve(lambda: None, until=lambda: terminal.is_ours() and not self._input_ended)
            if not printer.done:
                self._interact(lambda: self._poll(printer, statistics))
            if self._suspending:
                self._suspending = False
                terminal.suspend()
        if unsent := self._line.buffer.text.strip():
            self._say(labelled("not sent", unsent))

    def event(self, event: AgentEvent) -> None:
        super().event(event)
        if isinstance(event, AgentInputEvent) and event.state != "admitted":
            self._fates[event.message_id] = event.state
            self._report_fate(event.message_id)

    def ask(self, question: Question) -> None:
        if self._input_ended:
            super().ask(question)
        else:
            self._forget_withdrawn()
            self._question = question

    def pause(self) -> None:
        if self._line.app.is_running:
            self._line.app.renderer.erase()

    def finish(self) -> None:
        super().finish()
        self._finished = True

    def _interact(self, poll: Callable[[], None]) -> None:
        try:
            self._line.run(poll)
        except EOFError:
            self._end_input()
        if (question := self._question) and not self._suspending:
            self.pause()
            self._set_aside = not self._prompt.ask(question)
            self._question = question if self._set_aside else None
            self._line.buffer.insert_text(self._prompt.unfinished)

    def _forget_withdrawn(self) -> None:
        if self._question and self._question.withdrawn:
            if self._set_aside:
                self._say(WITHDRAWN)
            self._question, self._set_aside = None, False

    def _end_input(self) -> None:
        self._input_ended = True

    def _poll(self, printer: Printer, statistics: Callable[[], RuntimeStatistics]) -> None:
        line = self._line
        if printer.catch_up() or any(run.live for run in self._board.runs.values()):
            self._refresh(statistics())
            line.app.invalidate()
        self._forget_withdrawn()
        # Whatever took the keyboard in mid-line would get the rest of that line: a question as
        # its answer, or the shell as a command.
        self._ended_in_mid_line |= self._finished and bool(line.buffer.text)
        if printer.done:
            if self.hurried or not self._ended_in_mid_line:
                line.leave()
        elif self._question and not (self._set_aside or line.buffer.text):
            line.leave()

    def _refresh(self, statistics: RuntimeStatistics) -> None:
        self._board.update(statistics.tasks)
        picked, targets = self._picked, self._targets()
        if picked not in targets or not (picked.live or self._pinned or self._line.buffer.text):
            self._picked = next((run for run in targets if run.live), picked)

    # What is drawn.

    def _above(self) -> ANSI:
        options = self._console.options
        typed = (self._label() + self._line.buffer.text).split("\n")
        rows = min(sum(cell_len(each) // options.size.width + 1 for each in typed), MOST_ROWS)
        room = options.size.height - self._below_lines().count("\n") - rows
        options.size = options.size._replace(height=max(room, 3))
        runs = () if self._finished else self._board.runs.values()
        return self._ansi(tree.draw(runs, options, self._picked))

    def _label(self) -> str:
        return f"{self._name(self._picked)[: self._console.width // 3]}> " if self._picked else "> "

    def _below(self) -> ANSI:
        return self._ansi(Text(self._below_lines(), "dim"))

    def _below_lines(self) -> str:
        hints = self.KEYS
        if self._finished:
            hints = ("The program has ended.", "Press Enter to leave.")
        elif self._doomed:
            hints = ("Press ^X again to cancel",)
        elif self._set_aside:
            hints = ("A call needs approval.", "Tab see it", *hints)
        elif self._question:
            hints = ("A call needs approval.", "Send or clear this line to see it.")
        lines = [hints[0]]
        for hint in hints[1:]:
            fits = len(lines[-1]) + 2 + len(hint) < self._console.width
            lines[-1:] = [f"{lines[-1]}  {hint}"] if fits else [lines[-1], hint]
        return "\n".join(lines[: max(self._console.height // 3, 1)])

    def _ansi(self, text: Text) -> ANSI:
        with self._console.capture() as capture:
            self._console.print(text, end="", soft_wrap=True)
        return ANSI(capture.get())

    def _say(self, text: str) -> None:
        self.pause()
        print(text, file=sys.stderr, flush=True)

    def _name(self, run: Run) -> str:
        return escapes.line(run.task or run.name)

    # What the keys do.

    def _targets(self) -> dict[Run, SubagentTask | Session]:
        """What can be picked, in the order drawn."""
        runs, tasks = self._board.runs, self._controls.tasks
        handles = {run: tasks[run_id] for run_id, run in runs.items() if run_id in tasks}
        drawn = self._board.in_order()
        return {run: handles[run] for run in drawn if run in handles}

    def _typed(self, _: object) -> None:
        self._doomed = None

    def _pick_asker(self) -> None:
        run_id = self._question.request.run_id if self._question else ""
        if asker := self._board.runs.get(run_id) or self._board.turns.get(run_id):
            self._picked, self._pinned, self._doomed = asker, False, None

    def _return_to_question(self) -> None:
        self._set_aside = False

    def _move(self, step: int) -> None:
        if runs := list(self._targets()):
            at = runs.index(self._picked) + step if self._picked in runs else 0
            self._picked, self._pinned, self._doomed = runs[at % len(runs)], True, None

    def _target(self) -> tuple[str, SubagentTask | Session] | None:
        if self._picked and (handle := self._targets().get(self._picked)):
            return self._name(self._picked), handle
        return None

    def _send(self, *, interrupt: bool) -> None:
        text = self._line.buffer.text.strip()
        if self._finished:
            self.hurried = True
        elif text and (target := self._target()):
            self._line.buffer.reset()
            self._deliver(*target, text, interrupt)

    def _deliver(self, name: str, to: SubagentTask | Session, text: str, interrupt: bool) -> None:
        self._say(labelled(f"{'redirect' if interrupt else 'send to'} {name}", text))
        self._controls.do(
            lambda: to.send(text, interrupt=interrupt),
            functools.partial(self._show_receipt, name),
            self.warning,
        )

    def _wrap_up(self) -> None:
        match self._target():
            case name, SubagentTask() as task:
                self._ask_to_wrap_up(name, task)

    def _ask_to_wrap_up(self, name: str, task: SubagentTask) -> None:
        self._say(f"wrap up {name}")
        self._controls.do(task.wrap_up, functools.partial(self._show_receipt, name), self.warning)

    def _cancel(self) -> None:
        if target := self._target():
            name, handle = target
            if self._doomed is not self._picked:
                self._doomed, self._pinned = self._picked, True
                return
            self._doomed = None
            self._say(f"cancel {name}")
            self._controls.do(
                handle.stop if isinstance(handle, Session) else handle.cancel,
                lambda did: self._say(f"  {name}: {'cancelled' if did else 'was not running'}"),
                self.warning,
            )

    def _open_transcript(self) -> None:
        if target := self._target():
            name, handle = target
            self._say(labelled(f"transcript of {name}", f"\n{handle.transcript}"))

    def _suspend(self) -> None:
        self._suspending = True
        self._line.leave()

    def _show_receipt(self, name: str, receipt: Receipt) -> None:
        detail = receipt.reason or f"revision {receipt.revision}"
        self._say(f"  {name}: {receipt.status}, {detail}")
        if receipt.message_id:
            self._awaited[receipt.message_id] = name
            self._report_fate(receipt.message_id)

    def _report_fate(self, message_id: str) -> None:
        """The receipt and the event can come in either order."""
        if message_id in self._awaited and message_id in self._fates:
            self._say(f"  {self._awaited.pop(message_id)}: {self._fates.pop(message_id)}")
