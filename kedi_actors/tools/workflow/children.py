"""The children of one workflow, as the functions that its code calls."""

from collections.abc import Sequence
from typing import Any

from kedi_actors import text
from kedi_actors.actors.lifecycle import Tie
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
from kedi_actors.result import SubagentResult
from kedi_actors.schemas import Output, output_for
from kedi_actors.tools import fates
from kedi_actors.tools.call import Child, ToolContext
from kedi_actors.tools.workflow.salvage import Salvage, key_of
from kedi_sandbox import CallFailed

REPORT_BYTES = 2048

_PARAMETERS = {"task", "final_schema"}
# An error's own text may quote a path, a key or a traceback, so code is told only its kind.
_FAILURES: dict[type, str] = {
    SubagentTimeout: "timed out",
    SubagentCancelled: "was cancelled",
    InvalidResult: "gave no result that fits the schema",
    CleanupTimeout: "couldn't be stopped cleanly, and may still have effects",
}


class Children:
    def __init__(self, context: ToolContext, earlier: Sequence[tuple[str, Child]]) -> None:
        """`earlier` are those that this very workflow had started before a restart."""
        assert context.children
        self._children, self._fence = context.children, context.fence
        self._salvage: Salvage = context.conversation.kept(Salvage, Salvage)
        self._salvage.use_for(context.fence.run_id)
        self._unclaimed = self._salvage.results()
        self._started = dict.fromkeys(child for _, child in earlier)
        self._earlier: dict[str, list[Child]] = {}
        for key, child in [*self._salvage.kept(self._children.is_uncollected), *earlier]:
            self._earlier.setdefault(key, []).append(child)
        for key, child in earlier:
            self._salvage.enter(key, child)
        self.reused: list[str] = []

    async def call(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Raises `CallFailed`, which code may catch, or `BudgetExceeded`, which it never sees."""
        prompt, output = _parse(arguments)
        key = key_of(name, prompt, output)
        if earlier := self._unclaimed.get(key):
            self.reused.append(earlier[0].run_id)
            return _as_dict(earlier.popleft())
        if waiting := self._earlier.get(key):
            child = waiting.pop(0)
        else:
            child = await self._start(name, prompt, output)
            self._salvage.enter(key, child)
        self._started[child] = None
        self._children.observe(child.run_id)  # The workflow waits, as a model has no way to.
        await child.wait()
        if isinstance(outcome := child.outcome, SubagentResult):
            return _as_dict(outcome)
        if isinstance(outcome, BudgetExceeded):
            raise BudgetExceeded(str(outcome), child.run_id)
        logger.warning("In a workflow, %s", outcome)
        raise CallFailed(f"Subagent {child.name} {_FAILURES.get(type(outcome), 'failed')}.")

    async def _start(self, name: str, prompt: str, output: Output | None) -> Child:
        self._salvage.check_budget(name)
        try:
            return await self._children.delegate(name, prompt, output, Tie.ATTEMPT)
        except (BudgetExceeded, ScopeClosed):
            raise
        except CapabilityError as error:
            raise CallFailed(str(error)) from None
        except Exception as error:
            logger.warning("In a workflow, %r couldn't start: %s", name, describe(error))
            raise CallFailed(f"Subagent {name!r} couldn't start.") from None

    async def join(self) -> None:
        """Cancel those still running and wait. If this is cancelled, a teardown has taken over."""
        pending = [child for child in self._started if child.outcome is None]
        for child in () if self._fence.cause else pending:  # A redirect may be keeping them.
            child.cancel("its workflow ended")
        for child in pending:
            await child.wait()
        if stuck := [c.name for c in pending if isinstance(c.outcome, CleanupTimeout)]:
            raise CleanupTimeout(f"{', '.join(stuck)} {_FAILURES[CleanupTimeout]}.")

    def report(self) -> list[dict[str, Any]]:
        """For the model: what those that didn't complete had done, which its code never sees."""
        for run_id in [*self.reused, *(child.run_id for child in self._started)]:
            self._children.collect(run_id)
        return fates.fates([c for c in self._started if c.status != "completed"], REPORT_BYTES)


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
