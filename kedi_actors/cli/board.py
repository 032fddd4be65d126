"""The board: what is known of each run, kept up to date from events and statistics."""

from collections.abc import Iterable, Iterator

import attrs

from kedi_actors.observe.events import AgentEvent, AgentMessageEvent, AgentRunStateEvent
from kedi_actors.runtime.state import TaskStatistics
from kedi_actors.usage import Usage, total

COMMENTARY_CHARACTERS = 1000


@attrs.define(eq=False)
class Run:
    name: str
    parent: "Run | None"
    state: str = "running"
    revision: int = 0
    waiting_on: str = ""
    commentary: str = ""
    children: list["Run"] = attrs.Factory(list)
    reported: Usage | None = None
    task: str = ""
    """The program's name for it."""
    is_session: bool = False

    @property
    def title(self) -> str:
        return f"{self.task} ({self.name})" if self.task else self.name

    @property
    def redirected(self) -> bool:
        return self.revision > 0 and not self.is_session  # There it rises with each turn too.

    @property
    def live(self) -> bool:
        return self.state == "running"

    @property
    def usage(self) -> Usage:
        """A scope has no statistics of its own, so until it ends its children's are added up."""
        if self.reported:
            return self.reported
        return total(child.usage for child in self.children)


class Board:
    def __init__(self) -> None:
        self.runs: dict[str, Run] = {}
        """By id, in the order started."""
        self.turns: dict[str, Run] = {}
        """A session has one row, which its turns share."""

    def record(self, event: AgentEvent) -> None:
        if (session := self.runs.get(event.parent_run_id or "")) and session.is_session:
            self._record_turn(session, event)
            return
        run = self.runs.get(event.run_id) or self._add(event)
        run.revision = max(run.revision, event.revision)
        match event:
            case AgentRunStateEvent() if event.state != "started":
                run.state, run.waiting_on = event.state, ""
                run.reported = event.usage
            case AgentMessageEvent(segment_index=0):
                run.commentary = event.content.lstrip()[:COMMENTARY_CHARACTERS]

    def in_order(self) -> Iterator[Run]:
        """As the tree shows them."""
        pending = [run for run in reversed(self.runs.values()) if not run.parent]
        while pending:
            yield (run := pending.pop())
            pending += reversed(run.children)

    def update(self, tasks: Iterable[TaskStatistics]) -> None:
        for task in tasks:
            if (run := self.runs.get(task.run_id)) and run.live:
                run.waiting_on, run.reported = task.waiting_on, task.usage
            elif (session := self.turns.get(task.run_id)) and session.live:
                session.waiting_on = task.waiting_on

    def _record_turn(self, session: Run, event: AgentEvent) -> None:
        self.turns[event.run_id], session.revision = session, event.revision
        if isinstance(event, AgentRunStateEvent):
            session.state = "running" if event.state == "started" else "idle"
            session.waiting_on = ""

    def forget_ended(self, session: Run) -> None:
        """Drop its subagents that have ended, or a long chat's tree would fill the screen."""
        gone = [child for child in session.children if not child.live]
        session.children = [child for child in session.children if child.live]
        for run in gone:
            gone += run.children
        self.runs = {run_id: run for run_id, run in self.runs.items() if run not in gone}

    def _add(self, event: AgentEvent) -> Run:
        above = event.parent_run_id or ""
        parent = self.runs.get(above) or self.turns.get(above)
        run = self.runs[event.run_id] = Run(event.subagent, parent)
        if event.adapter == "host":
            run.waiting_on = "its tasks"
        if parent:
            parent.children.append(run)
        return run
