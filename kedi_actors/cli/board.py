"""The board: what is known of each run, kept up to date from events and statistics."""

from collections.abc import Iterable
from typing import Any

import attrs

from kedi_actors.observe.events import AgentEvent, AgentMessageEvent, AgentRunStateEvent
from kedi_actors.runtime.state import TaskStatistics
from kedi_actors.usage import Usage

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

    @property
    def live(self) -> bool:
        return self.state == "running"

    @property
    def usage(self) -> Usage:
        """A scope has no statistics of its own, so until it ends its children's are added up."""
        if self.reported:
            return self.reported
        used = zip(*(attrs.astuple(child.usage) for child in self.children), strict=True)
        totals: list[Any] = [None if None in column else sum(column) for column in used]
        return Usage(*totals)


class Board:
    def __init__(self) -> None:
        self.runs: dict[str, Run] = {}
        """By id, in the order started."""

    def record(self, event: AgentEvent) -> None:
        run = self.runs.get(event.run_id) or self._add(event)
        run.revision = max(run.revision, event.revision)
        match event:
            case AgentRunStateEvent() if event.state != "started":
                run.state, run.waiting_on = event.state, ""
                run.reported = event.usage
            case AgentMessageEvent(phase="commentary", segment_index=0):
                run.commentary = event.content.lstrip()[:COMMENTARY_CHARACTERS]

    def update(self, tasks: Iterable[TaskStatistics]) -> None:
        for task in tasks:
            if (run := self.runs.get(task.run_id)) and run.live:
                run.waiting_on, run.reported = task.waiting_on, task.usage

    def _add(self, event: AgentEvent) -> Run:
        parent = self.runs.get(event.parent_run_id or "")
        run = self.runs[event.run_id] = Run(event.subagent, parent)
        if event.adapter == "host":
            run.waiting_on = "its tasks"
        if parent:
            parent.children.append(run)
        return run
