"""Putting a call before every approval policy above it."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeAlias

import attrs
import pydantic_core

from kedi_actors.actors.journal import Call
from kedi_actors.bridge.user_code import ask
from kedi_actors.errors import describe
from kedi_actors.log import logger
from kedi_actors.policy.approval import ApprovalDecision, ApprovalRequest, Handler, Risk
from kedi_actors.tools.signature import BadArguments

MAX_EDITS = 8


@attrs.frozen
class Proposal:
    """Validated arguments, and the risk of calling the tool with them."""

    arguments: dict[str, Any]
    risk: Risk

    def as_json(self) -> dict[str, Any]:
        return dict(pydantic_core.to_jsonable_python(self.arguments, fallback=str))


Review: TypeAlias = Callable[[Mapping[str, Any] | str], Awaitable[Proposal]]
"""Validates and classifies arguments, or raises `BadArguments`."""


class _Denied(Exception):
    pass


async def approved(call: Call, review: Review) -> dict[str, Any] | None:
    """The arguments that every policy accepts. On None, `call` has been failed with the reason."""
    try:
        return (await _settle(call, review, await review(call.request.arguments))).arguments
    except BadArguments as error:
        call.fail(str(error))
    except _Denied as denial:
        call.fail(f"{call.request.name} was denied: {denial}")
    return None


async def _settle(call: Call, review: Review, proposal: Proposal) -> Proposal:
    ceiling = call.attempt.task.ceiling
    handlers = ceiling.handlers()
    pending, edits = list(handlers), 0
    while not (objection := ceiling.objection(proposal.risk)):
        if not pending:
            return proposal
        profile, handler = pending.pop(0)
        answer = await _answer(call, profile, handler, review, proposal)
        if answer is not proposal and answer.as_json() != proposal.as_json():
            if (edits := edits + 1) > MAX_EDITS:
                raise _Denied("the approval handlers keep editing each other's arguments.")
            # Whoever has allowed it so far allowed something else.
            pending = [other for other in handlers if other[1] is not handler]
            proposal = answer
    raise _Denied(objection)


async def _answer(
    call: Call, profile: str, handler: Handler, review: Review, proposal: Proposal
) -> Proposal:
    task, who = call.attempt.task, f"the approval handler of {profile!r}"
    request = ApprovalRequest(
        call.request.name, proposal.as_json(), proposal.risk, task.run_id, task.ceiling.path
    )
    call.attempt.fence.check()
    call.waiting_on = "approval of"
    try:
        match decision := await ask(handler, request, who):
            case ApprovalDecision(kind="allow"):
                return proposal
            case ApprovalDecision(kind="edit", arguments=Mapping() as arguments):
                return await review(pydantic_core.to_jsonable_python(dict(arguments)))
            case ApprovalDecision(kind="deny", reason=reason):
                problem = f"refused it: {reason}" if reason else "refused it."
            case _:
                raise TypeError(f"{decision!r} is not an ApprovalDecision that can be acted on")
    except Exception as error:
        # Its details are for the application, and may hold what the model shouldn't read.
        logger.error("%s was denied, as %s failed: %s", request.tool_name, who, describe(error))
        invalid = isinstance(error, BadArguments)
        problem = "made an invalid edit." if invalid else f"failed with {type(error).__name__}."
    finally:
        call.waiting_on = "tool"
    raise _Denied(f"{who} {problem}")
