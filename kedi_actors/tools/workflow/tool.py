"""The `run_workflow` tool."""

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import trio
from pydantic import Field

from kedi_actors import text
from kedi_actors.actors.journal import Call
from kedi_actors.actors.role import Role
from kedi_actors.errors import BudgetExceeded, SubagentError
from kedi_actors.policy.limits import MAX_STARTS
from kedi_actors.port import ToolSpec
from kedi_actors.tools import pages
from kedi_actors.tools.builtin import Builtin
from kedi_actors.tools.signature import Signature
from kedi_actors.tools.workflow.children import Children
from kedi_actors.tools.workflow.manual import Manual
from kedi_sandbox import CodeError, Limits, Pool, open_pool

NAME = "run_workflow"
LIMITS = Limits()
_SALVAGE = "Calls that succeeded are kept, and cost nothing if a workflow makes them again."
_NO_VALUE = "To get a result, end the code with an expression that is outside any block."


class WorkflowFailed(SubagentError):
    """The code is at fault. Only the model that wrote it sees this."""


class WorkflowTool:
    def __init__(self, children: Mapping[str, Role], max_agents: int | None) -> None:
        self._manual = Manual(children)
        signature = Signature(NAME, self._run_workflow, skip=1)
        description = self._manual.description(max_agents or MAX_STARTS, LIMITS)
        self.spec = ToolSpec(NAME, description, signature.schema)
        self._builtin = Builtin(self.spec, signature, self._run_workflow)

    async def run(self, call: Call) -> None:
        """One at a time for each task, in the order that its model wrote them."""
        call.place.leave()
        task = call.attempt.task
        queue = task.scratch.setdefault(WorkflowTool, trio.lowlevel.ParkingLot())
        try:
            while _must_wait(call):
                await queue.park()
            await self._builtin.run(call)
        finally:
            queue.unpark_all()

    async def _run_workflow(
        self, call: Call, code: Annotated[str, Field(description="Python, with no code fence.")]
    ) -> dict[str, Any]:
        task, children = call.attempt.task, Children(call.attempt)
        call.progress = _SALVAGE
        pool = await task.role.commons.services(task.owner.host).get(Pool, _serve)
        functions = {
            name: functools.partial(children.call, role)
            for name, role in self._manual.roles.items()
        }
        try:
            outcome = await pool.run(code, functions, self._manual.stubs)
        except CodeError as error:
            printed = error.printed and f"\nIt printed: {text.json_line(error.printed)}"
            # What code raises or prints may quote a child, so it is quoted in turn.
            raise WorkflowFailed(
                f"Correct the code and run it again. {_SALVAGE}\n"
                f"{text.json_line(str(error).splitlines())}{printed}"
            ) from None
        except BudgetExceeded as error:
            raise BudgetExceeded(
                f"{error} That ended the workflow, and a retry won't get past it. {_SALVAGE} "
                "Finish with those."
            ) from None
        finally:
            await children.join()
        extras = {"printed": outcome.printed, "reused_calls": children.reused}
        if outcome.value is None and not outcome.printed:
            extras["note"] = f"{_NO_VALUE} {_SALVAGE}"
        return pages.workflow_view(outcome.value, {k: v for k, v in extras.items() if v})


def _must_wait(call: Call) -> bool:
    earlier = itertools.takewhile(lambda other: other is not call, call.attempt.calls)
    return any(other.request.name == NAME and not other.result for other in earlier)


async def _serve(started: Callable[[Pool], None]) -> None:
    async with open_pool(LIMITS) as pool:
        started(pool)
        await trio.sleep_forever()
