"""Deferred approvals, as any process lists and resolves them."""

import secrets
from functools import partial
from typing import Any

import pydantic_core

from kedi_actors.errors import ProfileError, SubagentError
from kedi_actors.policy.approval import ApprovalDecision, DeferredApproval
from kedi_actors.runtime.owner import Owner
from kedi_actors.runtime.shared.runs import shared_runs
from kedi_actors.store import mail


async def waiting(owner: Owner) -> list[DeferredApproval]:
    store, place = shared_runs(owner, "approvals()").store(), owner.place[:2]
    found = await store.use(lambda tables: mail.approvals(tables, place))
    decide = partial(owner.host.call, _decide, owner)
    return [
        DeferredApproval(**request | {"path": tuple(request["path"])}, id=key, decide=decide)
        for key, request in found.items()
    ]


def as_stored(decision: object) -> dict[str, Any]:
    if not isinstance(decision, ApprovalDecision) or decision.kind == "defer":
        raise ProfileError(
            f"Resolve it with ApprovalDecision.allow, deny or edit, not {decision!r}."
        )
    try:
        fields = {"kind": decision.kind, "reason": decision.reason, "arguments": decision.arguments}
        written = pydantic_core.to_jsonable_python(fields, inf_nan_mode="strings")
    except pydantic_core.PydanticSerializationError as error:
        raise ProfileError(f"An edit that is stored must be JSON: {error}") from None
    # By its own mark, a decision that is retried is told from an equal one that came first.
    return {"decision": written, "mark": secrets.token_hex(8)}


async def _decide(owner: Owner, approval_id: str, decision: ApprovalDecision) -> None:
    owner.check_open()
    store, stored = shared_runs(owner, "resolve()").store(), as_stored(decision)
    if not await store.use(lambda tables: mail.decide(tables, approval_id, stored), writes=True):
        raise SubagentError(
            f"{approval_id} has been resolved already, or was withdrawn when its run was "
            "redirected or ended. This decision changed nothing."
        )
