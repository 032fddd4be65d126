"""The `run_workflow` tool."""

import functools
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import trio
from pydantic import Field

from kedi_actors import text
from kedi_actors.errors import BudgetExceeded, SubagentError
from kedi_actors.loop.values import ToolSpec
from kedi_actors.policy.limits import MAX_STARTS
from kedi_actors.tools import pages
from kedi_actors.tools.builtin import Builtin
from kedi_actors.tools.call import Call
from kedi_actors.tools.signature import Signature
from kedi_actors.tools.workflow.children import Children
from kedi_actors.tools.workflow.manual import Manual, Subagent
from kedi_sandbox import CodeError, Limits, Pool, open_pool

NAME = "run_workflow"
LIMITS = Limits()
_SALVAGE = "Calls that succeeded are kept, and cost nothing if a workflow makes them again."
_CUT_OFF = f"{_SALVAGE} To wait for a subagent that is still running, make the same call again."
_NO_VALUE = "To get a result, end the code with an expression that is outside any block."


class WorkflowFailed(SubagentError):
    """The code is at fault. Only the model that wrote it sees this."""


class WorkflowTool:
    def __init__(self, children: Mapping[str, Subagent], max_agents: int | None) -> None:
        self._manual = Manual(children)
        signature = Signature(NAME, self._run_workflow, skip=1)
        description = self._manual.description(max_agents or MAX_STARTS, LIMITS)
        self.spec = ToolSpec(NAME, description, signature.schema)
        self._builtin = Builtin(self.spec, signature, self._run_workflow, takes_a_turn=True)

    async def run(self, call: Call) -> None:
        """One at a time for each task, in the order that its model wrote them."""
        call.if_lost = "goes on"
        call.place.settle(alone=True)
        await call.place.wait()
        await self._builtin.run(call)

    async def _run_workflow(
        self, call: Call, code: Annotated[str, Field(description="Python, with no code fence.")]
    ) -> dict[str, Any]:
        children = Children(call.context, call.children)
        call.progress, call.has_effects = _CUT_OFF, True
        pool = await call.context.services.get(Pool, _serve)
        functions = {
            name: functools.partial(children.call, subagent.profile.name)
            for name, subagent in self._manual.subagents.items()
        }
        problem: SubagentError | None = None
        try:
            outcome = await pool.run(code, functions, self._manual.stubs)
        except CodeError as error:
            printed = error.printed and f"\nIt printed: {text.json_line(error.printed)}"
            # What code raises or prints may quote a child, so it is quoted in turn.
            problem = WorkflowFailed(
                f"Correct the code and run it again. {_SALVAGE}\n"
                f"{text.json_line(str(error).splitlines())}{printed}"
            )
        except BudgetExceeded as error:
            problem = BudgetExceeded(
                f"{error} That ended the workflow, and a retry won't get past it. {_SALVAGE} "
                "Finish with those."
            )
        finally:
            await children.join()
        if problem:
            call.context.fence.check()  # Then the notice of their fates says more.
            stopped = children.report()
            more = f"\nSubagents that didn't complete: {text.json_line(stopped)}" if stopped else ""
            raise type(problem)(f"{problem}{more}")
        extras = {"printed": outcome.printed, "reused_calls": len(children.reused)}
        extras["subagents_that_did_not_complete"] = children.report()
        if outcome.value is None and not outcome.printed:
            extras["note"] = f"{_NO_VALUE} {_SALVAGE}"
        return pages.workflow_view(outcome.value, {k: v for k, v in extras.items() if v})


async def _serve(started: Callable[[Pool], None]) -> None:
    async with open_pool(LIMITS) as pool:
        started(pool)
        await trio.sleep_forever()
