"""A conversation: the completed turns that a run and its continuations share."""

from collections.abc import Callable
from typing import Any

import attrs

from kedi_actors import text
from kedi_actors.errors import BudgetExceeded, SubagentError, describe
from kedi_actors.log import logger

MAX_TURNS = 8
RECAP_BYTES = 4 * 1024


@attrs.frozen
class Turn:
    """A completed run, cut down to what a recap needs."""

    run_id: str
    task: str
    result: str


@attrs.define(eq=False, weakref_slot=True)
class Conversation:
    id: str
    turns: tuple[Turn, ...] = ()
    state: Any = None
    """The adapter's resume state after the last completed turn."""
    live_run_id: str | None = None
    stored_state: Any = None
    """Resume state from the state file, until the adapter is there to load it."""
    reported_tokens: int = 0
    """Its size after the last response, as the provider reported it."""
    characters_since: int = 0

    def load(self, load_state: Callable[[Any], Any]) -> None:
        stored, self.stored_state = self.stored_state, None
        if stored is not None:
            try:
                self.state = load_state(stored)
            except Exception as error:
                problem = text.shorten(describe(error), 200)
                logger.warning("%s goes on from a recap. Its state gave %s", self.id, problem)

    def check_continuable(self, run_id: str, is_child: bool) -> None:
        problem = None
        if self.live_run_id:
            problem = f"{self.live_run_id} is still running. Send it input, or wait for it"
        elif not self.turns:
            problem = "it didn't complete. Start a new task"
        elif (latest := self.turns[-1].run_id) != run_id:
            problem = f"only the latest completed run can be. Continue {latest}"
        if problem:
            raise SubagentError(f"{run_id} can't be continued: {problem}.", run_id)
        if is_child and len(self.turns) >= MAX_TURNS:
            raise BudgetExceeded(
                f"{run_id} can't be continued: its conversation has all {MAX_TURNS} turns. "
                "Start a new task.",
                run_id,
            )

    def opening(self, task: str) -> str:
        """The first input of a turn: the task, after a recap if the adapter can't resume."""
        if self.state is not None or not self.turns:
            return task
        recap = "\n".join(text.json_line({"task": t.task, "result": t.result}) for t in self.turns)
        return f"Your earlier turns in this conversation:\n{recap}\n\nYour next task:\n{task}"

    def record(self, run_id: str, task: str, summary: str, result: Any, state: Any) -> None:
        outcome = summary if result is None else f"{summary}\n{text.json_line(result)}"
        turn = Turn(run_id, text.shorten(task, RECAP_BYTES), text.shorten(outcome, RECAP_BYTES))
        self.turns, self.state = (*self.turns, turn), state
