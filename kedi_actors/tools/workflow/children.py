"""The children of one workflow, as the functions that its code calls."""

from typing import Any

from kedi_actors import text
from kedi_actors.actors.attempt import Attempt
from kedi_actors.actors.owner import Owner
from kedi_actors.actors.role import Role
from kedi_actors.actors.task import SubagentResult, Task
from kedi_actors.errors import (
    BudgetExceeded,
    CapabilityError,
    CleanupTimeout,
    InvalidResult,
    ProfileError,
    ScopeClosed,
    SubagentCancelled,
    SubagentTimeout,
    describe,
)
from kedi_actors.log import logger
from kedi_actors.schemas import Output, output_for
from kedi_actors.tools.workflow.salvage import Salvage, key_of
from kedi_sandbox import CallFailed

_PARAMETERS = {"task", "final_schema"}
# An error's own text may quote a path, a key or a traceback, so code is told only its kind.
_FAILURES: dict[type, str] = {
    SubagentTimeout: "timed out",
    SubagentCancelled: "was cancelled",
    InvalidResult: "gave no result that fits the schema",
    CleanupTimeout: "couldn't be stopped cleanly, and may still have effects",
}


class Children:
    def __init__(self, attempt: Attempt) -> None:
        self._owner, self._salvage = Owner.of(attempt), Salvage.of(attempt.task)
        self._unclaimed = self._salvage.results()
        self._started: list[Task] = []
        self.reused = 0

    async def call(self, role: Role, arguments: dict[str, Any]) -> dict[str, Any]:
        """Raises `CallFailed`, which code may catch, or `BudgetExceeded`, which it never sees."""
        prompt, output = _parse(arguments)
        key = key_of(role, prompt, output)
        if earlier := self._unclaimed.get(key):
            self.reused += 1
            return _as_dict(earlier.popleft())
        child = await self._start(role, prompt, output)
        self._started.append(child)
        self._salvage.enter(key, child)
        self._owner.observe(child)  # The workflow answers for it: a model has no way to wait.
        await child.done.wait()
        if isinstance(outcome := child.outcome, SubagentResult):
            return _as_dict(outcome)
        if isinstance(outcome, BudgetExceeded):
            raise BudgetExceeded(str(outcome), child.run_id)
        logger.warning("In a workflow, %s", outcome)
        raise CallFailed(f"Subagent {child} {_FAILURES.get(type(outcome), 'failed')}.")

    async def _start(self, role: Role, prompt: str, output: Output | None) -> Task:
        self._salvage.check_budget(role)
        name = role.profile.name
        try:
            return await self._owner.start(role, prompt, output)
        except (BudgetExceeded, ScopeClosed):
            raise
        except CapabilityError as error:
            raise CallFailed(str(error)) from None
        except Exception as error:
            logger.warning("In a workflow, %r couldn't start: %s", name, describe(error))
            raise CallFailed(f"Subagent {name!r} couldn't start.") from None

    async def join(self) -> None:
        """Cancel those still running and wait. If this is cancelled, a teardown has taken over."""
        pending = [child for child in self._started if not child.done.is_set()]
        for child in pending:
            child.cancel("its workflow ended")
        for child in pending:
            await child.done.wait()
        if stuck := [str(c) for c in pending if isinstance(c.outcome, CleanupTimeout)]:
            raise CleanupTimeout(f"{', '.join(stuck)} {_FAILURES[CleanupTimeout]}.")


def _parse(arguments: dict[str, Any]) -> tuple[str, Output | None]:
    prompt = arguments.get("task")
    if not (isinstance(prompt, str) and prompt.strip()) or arguments.keys() - _PARAMETERS:
        raise CallFailed("Pass task, as text that isn't blank, and at most a final_schema.")
    try:
        return prompt, output_for(None, arguments.get("final_schema"))
    except ProfileError as error:
        raise CallFailed(text.clean(str(error))) from None


def _as_dict(result: SubagentResult) -> dict[str, Any]:
    return {
        "run_id": result.run_id,
        "subagent": result.subagent,
        "task_summary": result.task_summary,
        "final_result": result.final_result,
    }
