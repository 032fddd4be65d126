"""Putting a call before every approval policy above it."""

import json
from collections.abc import Awaitable, Callable, Iterator, Mapping
from itertools import zip_longest
from typing import Any, TypeAlias

import attrs
import pydantic_core

from kedi_actors.bridge.user_code import ask
from kedi_actors.errors import StateError, describe
from kedi_actors.log import logger
from kedi_actors.policy.approval import ApprovalDecision, ApprovalRequest, Handler, Risk
from kedi_actors.redaction import MASK, names_a_secret
from kedi_actors.tools.call import Call
from kedi_actors.tools.signature import BadArguments

MAX_EDITS = 8


@attrs.frozen
class Proposal:
    """Validated arguments, and the risk of calling the tool with them."""

    arguments: dict[str, Any]
    risk: Risk
    written: Mapping[str, Any] | None = None
    """The JSON that they were made from, unless they are that JSON."""
    server: str | None = None
    hints: Mapping[str, Any] = attrs.Factory(dict)


Review: TypeAlias = Callable[[Mapping[str, Any] | str], Awaitable[Proposal]]
"""Validates and classifies arguments, or raises `BadArguments`."""


@attrs.frozen
class _Draft:
    """A proposal, with the JSON that it was made from.

    What a handler is shown can't always be read back: a secret is masked, and a default may be any
    object. So whatever an edit leaves as shown keeps the value that it had.
    """

    written: Mapping[str, Any]
    proposal: Proposal

    def shown(self) -> dict[str, Any]:
        arguments = {
            # Reading an iterator would use it up.
            name: self.written.get(name, str(value)) if isinstance(value, Iterator) else value
            for name, value in self.proposal.arguments.items()
        }
        return dict(pydantic_core.to_jsonable_python(arguments, fallback=str))

    async def edited(self, edit: dict[str, Any], review: Review) -> "_Draft":
        """Itself, if the edit changes nothing."""
        shown, before = self.shown(), self.proposal.arguments
        kept = {
            name: before[name] for name in edit.keys() & shown if _same(edit[name], shown[name])
        }
        given = {name: edit[name] for name in edit if name in self.written or name not in kept}
        written = _unmasked(given, shown, self.written)
        reviewed = await review(written)
        draft = _Draft(written, attrs.evolve(reviewed, arguments=reviewed.arguments | kept))
        return self if draft.proposal.arguments == before and _same(draft.shown(), shown) else draft


def _same(one: object, other: object) -> bool:
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)  # 1 isn't True.


def _unmasked(edit: Any, shown: Any, written: Any) -> Any:
    if all(isinstance(each, Mapping) for each in (edit, shown, written)):
        known = edit.keys() & shown.keys() & written.keys()
        return edit | {key: _unmasked(edit[key], shown[key], written[key]) for key in known}
    return written if _same(edit, shown) else edit


def _for_model(value: Any, written: Any, name: str = "") -> Any:
    """Any text that a handler has added may be a credential, so only what it changed is shown."""
    if _same(value, written):
        return value
    if names_a_secret(name) or (written is None and isinstance(value, str)):
        return MASK
    if isinstance(value, dict):
        before = written if isinstance(written, Mapping) else {}
        return {key: _for_model(each, before.get(key), key) for key, each in value.items()}
    if isinstance(value, list):
        pairs = zip_longest(value, written[: len(value)] if isinstance(written, list) else ())
        return [_for_model(*pair) for pair in pairs]
    return value


class _Denied(Exception):
    pass


async def approved(call: Call, review: Review) -> dict[str, Any] | None:
    """The arguments that every policy accepts, once it's the call's turn to run.

    On None, `call` has been failed with the reason.
    """
    try:
        proposal = await _settle(call, review, await review(call.request.arguments_json))
    except BadArguments as error:
        call.fail(str(error))
    except _Denied as denial:
        call.fail(f"{call.request.name} was denied: {denial}")
    else:
        call.has_effects = proposal.risk != "read_only"
        call.place.settle(alone=call.has_effects)
        call.waiting_on = "turn of"
        await call.place.wait()
        if keeper := call.context.conversation.keeper:
            call.waiting_on = "commit of"
            is_recorded = call.has_effects or call.if_lost == "goes on"
            await (keeper.permit(call.intend) if is_recorded else keeper.confirm_hold())
        call.waiting_on = "tool"
        return proposal.arguments
    return None


async def _settle(call: Call, review: Review, proposal: Proposal) -> Proposal:
    ceiling = call.context.ceiling
    handlers = ceiling.handlers()
    pending, edits = list(handlers), 0
    draft = _Draft(proposal.arguments if proposal.written is None else proposal.written, proposal)
    written = draft.written
    while not (objection := ceiling.objection(draft.proposal.risk)):
        if not pending:
            if edits:  # Without the defaults, which may be objects that the model never sees.
                ran = {k: v for k, v in draft.shown().items() if k in draft.written}
                call.edited = _for_model(ran, written)
            return draft.proposal
        profile, handler = pending.pop(0)
        answer = await _answer(call, profile, handler, review, draft)
        if answer is not draft:
            if (edits := edits + 1) > MAX_EDITS:
                raise _Denied("the approval handlers keep editing each other's arguments.")
            # Whoever has allowed it so far allowed something else.
            pending = [other for other in handlers if other[1] is not handler]
            draft = answer
    raise _Denied(objection)


async def _answer(
    call: Call, profile: str, handler: Handler, review: Review, draft: _Draft
) -> _Draft:
    context, who = call.context, f"the approval handler of {profile!r}"
    request = ApprovalRequest(
        call.request.name,
        draft.shown(),
        draft.proposal.risk,
        context.fence.run_id,
        context.ceiling.path,
        draft.proposal.server,
        dict(draft.proposal.hints),
    )
    context.fence.check()
    call.waiting_on = "approval of"
    try:
        match decision := await _decision(call, profile, handler, request, who):
            case ApprovalDecision(kind="allow"):
                return draft
            case ApprovalDecision(kind="edit", arguments=Mapping() as arguments):
                return await draft.edited(pydantic_core.to_jsonable_python(dict(arguments)), review)
            case ApprovalDecision(kind="deny", reason=reason):
                problem = f"refused it: {reason}" if reason else "refused it."
            case _:
                raise TypeError(f"{decision!r} is not an ApprovalDecision that can be acted on")
    except Exception as error:
        context.fence.check()
        # Its details are for the application, and may hold what the model shouldn't read.
        logger.error("%s was denied, as %s failed: %s", request.tool_name, who, describe(error))
        invalid = isinstance(error, BadArguments)
        problem = "made an invalid edit." if invalid else f"failed with {type(error).__name__}."
    finally:
        call.waiting_on = "tool"
    raise _Denied(f"{who} {problem}")


async def _decision(
    call: Call, profile: str, handler: Handler, request: ApprovalRequest, who: str
) -> object:
    keeper = call.context.conversation.keeper
    if not (keeper and keeper.has_deferred(profile, request)):
        decision = await ask(handler, request, who)
        if not (isinstance(decision, ApprovalDecision) and decision.kind == "defer"):
            return decision
    if keeper is None:
        raise StateError("An approval can be deferred only in a runtime that has a store=.")
    call.context.fence.check()
    call.if_lost = "goes on"
    return await keeper.decision(call.request.id, profile, request)
