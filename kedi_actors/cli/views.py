"""The ways to present a run. Results go to stdout, and progress and problems to stderr."""

import json
import sys
from collections.abc import Callable

import attrs
from rich.console import Console, RenderableType
from rich.live import Live

from kedi_actors.cli import escapes, terminal, tree
from kedi_actors.cli.board import Board
from kedi_actors.cli.printer import Printer
from kedi_actors.cli.prompt import Prompt, Question
from kedi_actors.lang.messages import TaskMessage
from kedi_actors.lang.values import as_text
from kedi_actors.observe.events import (
    AgentEvent,
    AgentInputEvent,
    AgentMessageEvent,
    AgentRunStateEvent,
    AgentToolEvent,
)
from kedi_actors.runtime.handle import SubagentTask
from kedi_actors.runtime.state import RuntimeStatistics
from kedi_actors.text import harmless, labelled

EVENT_TYPES = {
    AgentRunStateEvent: "run",
    AgentMessageEvent: "message",
    AgentInputEvent: "input",
    AgentToolEvent: "tool",
}


class View:
    """Shows results and problems, and no progress. Only one thread at a time may call it."""

    def __init__(self) -> None:
        self._prompt = Prompt()
        self.hurried = False
        """Set from any thread after a signal, when nothing may wait for the person any more."""

    def serve(self, printer: Printer, statistics: Callable[[], RuntimeStatistics]) -> None:
        """Block until the printer is done."""
        printer.serve(lambda: self.tick(statistics))

    def event(self, event: AgentEvent) -> None:
        pass

    def named(self, name: str, task: SubagentTask) -> None:
        """The program has started this task."""

    def ask(self, question: Question) -> None:
        self.pause()
        self._prompt.ask(question)

    def tick(self, statistics: Callable[[], RuntimeStatistics]) -> None:
        """Called a few times a second."""

    def pause(self) -> None:
        """Leave the terminal free for other output, or for a prompt, until the next tick."""

    def finish(self) -> None:
        """No event or tick follows."""

    def show(self, text: str) -> None:
        self.pause()
        print(harmless(text), flush=True)

    def task_message(self, message: TaskMessage) -> None:
        self.pause()
        print(message, file=sys.stderr, flush=True)

    def result(self, value: object) -> None:
        if value is not None:
            self.show(as_text(value))

    def warning(self, message: str) -> None:
        self.pause()
        print(labelled("warning", message), file=sys.stderr, flush=True)

    def dropped(self, count: int) -> None:
        self.warning(f"Output fell too far behind. Events and warnings dropped: {count:,}.")

    def error(self, message: str, status: int) -> None:
        print(labelled("error", message), file=sys.stderr, flush=True)


class TreeView(View):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console
        self._board = Board()
        self._live: Live | None = None

    def event(self, event: AgentEvent) -> None:
        self._board.record(event)

    def named(self, name: str, task: SubagentTask) -> None:
        if run := self._board.runs.get(task.run_id):
            run.task = name

    def tick(self, statistics: Callable[[], RuntimeStatistics]) -> None:
        self._board.update(statistics().tasks)
        if not self._board.runs:
            return
        # A new one after each pause, as one that is restarted erases what was printed meanwhile.
        self._live = self._live or Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start()
        self._live.update(tree.draw(self._board.runs.values(), self._console.options), refresh=True)

    def pause(self) -> None:
        live, self._live = self._live, None
        if live:
            live.stop()

    def finish(self) -> None:
        self.pause()
        if self._board.runs:
            self._console.print(tree.draw(self._board.runs.values(), self._console.options))


class LinesView(View):
    def __init__(self) -> None:
        super().__init__()
        self._revisions: dict[str, int] = {}

    def event(self, event: AgentEvent) -> None:
        if event.revision > self._revisions.get(event.run_id, 0):
            self._revisions[event.run_id] = event.revision
            self._say(event, f"redirected, revision {event.revision}")
        match event:
            case AgentRunStateEvent(state="started", parent_run_id=str(parent)):
                self._say(event, f"started by {parent}")
            case AgentRunStateEvent(usage=used) if used:
                known = attrs.asdict(used, filter=lambda _, value: value is not None)
                counts = " ".join(f"{name}={round(n, 6)}" for name, n in known.items())
                self._say(event, f"{event.state} {counts}")
            case AgentRunStateEvent():
                self._say(event, event.state)
            case AgentMessageEvent():
                self._say(event, f"{event.phase}: {event.content}")
            case AgentInputEvent():
                self._say(event, f"input {event.message_id} {event.state}")
            case AgentToolEvent():
                self._say(event, f"tool {event.tool_name} {event.state}")

    def _say(self, event: AgentEvent, what: str) -> None:
        print(escapes.line(f"{event.run_id} {event.subagent}: {what}"), file=sys.stderr, flush=True)


class JsonView(View):
    def event(self, event: AgentEvent) -> None:
        self._write(EVENT_TYPES[type(event)], **attrs.asdict(event))

    def show(self, text: str) -> None:
        self._write("show", text=text)

    def task_message(self, message: TaskMessage) -> None:
        self._write("task_message", **attrs.asdict(message))

    def result(self, value: object) -> None:
        # In a list, text is quoted like the rest. JSON has no NaN or infinity, so they are null.
        [data] = json.loads(as_text([value]), parse_constant=lambda _: None)
        self._write("result", value=data)

    def dropped(self, count: int) -> None:
        super().dropped(count)
        self._write("dropped", count=count)

    def error(self, message: str, status: int) -> None:
        super().error(message, status)
        self._write("error", message=message, exit_code=status)

    def _write(self, kind: str, **fields: object) -> None:
        # Printable ASCII only, so it's exact in any locale and inert in any terminal.
        print(json.dumps({"type": kind, **fields}), flush=True)


def can_draw() -> bool:
    # With FORCE_COLOR, Rich takes a log file for a terminal.
    return sys.stderr.isatty() and Console(stderr=True).is_interactive


def can_steer() -> bool:
    return can_draw() and terminal.exists() and not terminal.is_in_a_pipeline()


def print_drawing(drawing: RenderableType) -> None:
    """Print to stdout. Rich only renders, as it would exit by itself on a closed pipe."""
    console = Console()
    with console.capture() as capture:
        console.print(drawing)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()), flush=True)
