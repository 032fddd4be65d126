"""`kedi-actors chat`: a session with a file's profile, in the steering view."""

import functools
from collections.abc import Mapping

import trio
from prompt_toolkit.formatted_text import ANSI
from rich.console import Console
from rich.text import Text

from kedi_actors.actors.mailbox import Receipt
from kedi_actors.cli.board import Run
from kedi_actors.cli.controls import Controls
from kedi_actors.cli.execution import Execution
from kedi_actors.cli.interactive import SteeringView
from kedi_actors.cli.limits import explained
from kedi_actors.cli.printer import Printer
from kedi_actors.errors import KediError, ProgramError, ScopeClosed, SubagentCancelled
from kedi_actors.lang.program import Program
from kedi_actors.lang.values import as_text
from kedi_actors.loop.stream import TextDelta
from kedi_actors.runtime.handle import SubagentTask
from kedi_actors.runtime.session import Session
from kedi_actors.runtime.state import RuntimeStatistics
from kedi_actors.text import harmless, labelled

INDENT = "  | "
"""Every row of the model's text begins with it, so none can pass for ours."""


class ChatView(SteeringView):
    KEYS = ("Esc stop", *SteeringView.KEYS[:-1], "^D leave")

    def __init__(self, console: Console, controls: Controls) -> None:
        super().__init__(console, controls)
        self._session: tuple[Run, Session] | None = None
        self._message_id = self._row = ""
        """The reply that is being written, and its last row, which may still grow."""
        self._early = False
        """Whether a line was entered before the session had opened."""
        self._line.bind("escape", self._stop)
        self._line.bind("c-d", self._leave)
        self._prompt.ways_out["escape"] = self._stop

    def opened(self, session: Session) -> None:
        run = self._picked = self._board.runs[session.run_id]
        run.is_session, run.state = True, "idle"
        self._session, self._pinned = (run, session), True
        if self._early:
            self._send(interrupt=False)

    def write(self, delta: TextDelta) -> None:
        if delta.message_id != self._message_id:
            self._message_id = delta.message_id
            self.pause()
        text = self._row + (" [cut off]" if delta.abandoned else harmless(delta.text))
        # The dot keeps a space at the end from being dropped.
        rows = Text(f"{text}.").wrap(self._console, max(self._console.width - len(INDENT) - 1, 2))
        self._row = ""
        if whole := [INDENT + row.plain.rstrip() for row in rows[:-1]]:
            self._say("\n".join(whole))
        self._row = rows[-1].plain[:-1]

    def pause(self) -> None:
        super().pause()
        row, self._row = self._row, ""
        if row:
            self._say(INDENT + row)

    def _above(self) -> ANSI:
        return ANSI((f"{INDENT}{self._row}\n" if self._row else "") + super()._above().value)

    def _refresh(self, statistics: RuntimeStatistics) -> None:
        self._board.update(statistics.tasks)
        if self._session:
            run, session = self._session
            run.reported = session.usage
            if not (self._pinned or self._line.buffer.text or (self._picked or run).live):
                self._picked = run

    def _targets(self) -> dict[Run, SubagentTask | Session]:
        return dict([self._session] if self._session else []) | super()._targets()

    def _send(self, *, interrupt: bool) -> None:
        self._early = self._session is None
        super()._send(interrupt=interrupt)

    def _deliver(self, name: str, to: SubagentTask | Session, text: str, interrupt: bool) -> None:
        if not self._session or to != self._session[1] or self._session[0].live:
            super()._deliver(name, to, text, interrupt)
            return
        self._board.forget_ended(self._session[0])
        for run_id in self._controls.tasks.keys() - self._board.runs.keys():
            del self._controls.tasks[run_id]
        self._say(labelled("you", text))
        self._controls.do(lambda: to.send(text), functools.partial(self._began, name), self.warning)

    def _began(self, name: str, receipt: Receipt) -> None:
        if receipt.reason:
            self._show_receipt(name, receipt)

    def _wrap_up(self) -> None:
        if self._session and self._picked is self._session[0]:
            run, tasks = self._session[0], self._controls.tasks
            for turn in (tasks[each] for each in self._board.turns if each in tasks):
                if turn.status == "running":
                    self._ask_to_wrap_up(self._name(run), turn)
        else:
            super()._wrap_up()

    def _stop(self) -> None:
        if self._session:
            stop = self._session[1].stop
            self._controls.do(
                stop, lambda did: self._say("Stopped.") if did else None, self.warning
            )

    def _leave(self) -> None:
        if self._line.buffer.text:
            self._line.buffer.delete()
        else:
            self._close()

    def _end_input(self) -> None:
        super()._end_input()
        self._close()

    def _close(self) -> None:
        if self._session:
            self._controls.do(self._session[1].close, lambda _: None, self.warning)


class Chat(Execution):
    """It lasts until the session closes. The file's steps aren't taken."""

    def _choose_view(self) -> ChatView:
        if not self._steers:
            raise KediError("chat needs a terminal for its input and output. In a script, use run.")
        self._chat = ChatView(Console(stderr=True), self._controls)
        return self._chat

    async def _perform(self, program: Program, variables: Mapping[str, str]) -> None:
        profile, view, printer = _profile(program), self._chat, self._printer
        async with program.subagents(budget=self._limits.budget) as agents:
            session = await agents.session(profile, stream=True)
            printer.post(view.opened, session)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_collect, session, view, printer)
                async for delta in session.stream():
                    printer.post(view.write, delta)


def _profile(program: Program) -> str:
    profiles = program._declared
    children = {name for profile in profiles for name in profile.subagents}
    tops = [profile.name for profile in profiles if profile.name not in children]
    if name := program._roster.lead or (tops[0] if len(tops) == 1 else None):
        return name
    raise ProgramError(
        "The file doesn't say which profile to chat with. Declare one with '> profile: NAME:', "
        "and name it with '> use: NAME'."
    )


async def _collect(session: Session, view: ChatView, printer: Printer) -> None:
    while True:
        try:
            result = await session.reply()
        except ScopeClosed:
            return
        except SubagentCancelled:
            pass
        except KediError as error:  # The turn has failed, and the session goes on.
            printer.post(view.warning, explained(error))
        else:
            if result.final_result is not None:
                printer.post(view.write, TextDelta(as_text(result.output), result.run_id, 0))
