"""Running a tool of an application's own agent. Its SDK validates and executes, and no more."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from kedi_actors.bridge.user_code import run_async
from kedi_actors.loop.values import AgentTool, NeedsApproval
from kedi_actors.policy.approval import Risk
from kedi_actors.schemas import Mismatch
from kedi_actors.schemas.arguments import as_object
from kedi_actors.tools.approvals import Proposal, approved
from kedi_actors.tools.body import Body
from kedi_actors.tools.call import Call
from kedi_actors.tools.signature import BadArguments


async def run(tool: AgentTool, call: Call) -> None:
    call.place.settle(alone=tool.alone)
    try:
        await _run_as(tool.risk, tool, call)
    except NeedsApproval:
        call.started, call.edited = False, None
        await _run_as("sensitive", tool, call)


async def _run_as(risk: Risk, tool: AgentTool, call: Call) -> None:
    name = call.request.name

    async def review(written: Mapping[str, Any] | str) -> Proposal:
        try:
            written = as_object(written, tool.parameters)
        except Mismatch as error:
            raise BadArguments(f"Invalid arguments for {name}: {error}") from None
        check = partial(tool.check, written, risk)
        return Proposal(await run_async(check, f"the check of {name!r}", "asyncio"), risk, written)

    if (arguments := await approved(call, review)) is not None:
        await Body(name, tool.run, True, "asyncio")(call, arguments)
