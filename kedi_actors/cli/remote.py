"""`send`, `cancel` and `approve`: acting on a store's runs from another terminal.

Whoever can open the store can read all of it, so these ask for no parent, owner or profiles.
"""

import json
import sys
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import attrs
import trio

from kedi_actors.cli import escapes, status
from kedi_actors.cli.views import View
from kedi_actors.errors import ProfileError, StateError
from kedi_actors.policy.approval import ApprovalDecision
from kedi_actors.policy.profile import Profile
from kedi_actors.redaction import redact
from kedi_actors.runtime.runtime import KediRuntime
from kedi_actors.runtime.shared.approvals import as_stored
from kedi_actors.runtime.shared.asking import Mirror
from kedi_actors.runtime.shared.attached import AttachedTask, Remote
from kedi_actors.runtime.shared.runs import shared_runs
from kedi_actors.store import mail, offline
from kedi_actors.store.location import database_at
from kedi_actors.store.records import ConversationRecord
from kedi_actors.transcript import codec

T = TypeVar("T")


def send(url: str, run_id: str, message: str, *, redirect: bool, keep_children: bool) -> int:
    """Print the receipt that the run's own mailbox gave, and return the exit status."""
    if keep_children and not redirect:
        raise ProfileError("--keep-children goes with --redirect, as nothing else stops them.")

    async def act(remote: Remote) -> int:
        job = AttachedTask(remote, run_id, None)
        receipt = await job.send(message, interrupt=redirect, keep_children=keep_children)
        print(json.dumps(attrs.asdict(receipt)), flush=True)
        if receipt.reason and _is_lost(remote.mirror.record):
            return _failed(f"No process is running {run_id}. Resume it, and then send again.")
        if receipt.reason:
            return _failed(f"The message to {run_id} was rejected: {receipt.reason}.")
        return status.OK

    return _reach(url, run_id, act)


def cancel(url: str, run_id: str) -> int:
    """Return once the teardown is over."""

    async def act(remote: Remote) -> int:
        if not await AttachedTask(remote, run_id, None).cancel():
            return _failed(f"{run_id} had already ended, or was being stopped.")
        View().show(f"Cancelled {run_id}.")
        return status.OK

    return _reach(url, run_id, act)


def _reach(url: str, run_id: str, act: Callable[[Remote], Awaitable[T]]) -> T:
    with offline.existing(database := database_at(url)) as tables:
        record = tables.find(run_id)
    if not (record and record.has_run(run_id)):
        raise StateError(f"{database.name} holds no run {redact(run_id)!r}. List them with 'runs'.")
    mirror = Mirror(record)

    async def main() -> T:
        # A runtime needs a profile, though nothing is started here.
        runtime = KediRuntime([Profile("terminal", model="offline")], store=url)
        async with runtime.subagents() as scope:
            return await act(Remote(scope._owner, shared_runs(scope._owner, "Steering"), mirror))

    return trio.run(main)


def _is_lost(record: ConversationRecord) -> bool:
    return record.in_flight and not (record.is_held or record.has_stopped)


def list_approvals(url: str, approval_id: str | None, as_json_lines: bool) -> int:
    """Print those that wait, or the one named. No argument is ever cut short."""
    with offline.existing(database_at(url)) as tables:
        waiting = mail.approvals(tables, None)
    if approval_id is not None and approval_id not in waiting:
        return _not_waiting(approval_id)
    for key, request in waiting.items():
        if approval_id in (None, key):
            line = json.dumps({"id": key} | request) if as_json_lines else _worded(key, request)
            print(line, flush=True)
    return status.OK


def _worded(key: str, request: dict[str, Any]) -> str:
    who = f"{' > '.join(request['path'])} ({request['run_id']})"
    heading = f"{key}: {who} wants to call {request['tool_name']}, which is {request['risk']}."
    return (
        f"{escapes.line(heading)}\n  | {escapes.exact(request['arguments'], sys.stdout.encoding)}"
    )


def decide(url: str, approval_id: str, decision: ApprovalDecision) -> int:
    stored = as_stored(decision)
    with offline.existing(database_at(url), writes=True) as tables:
        counts = approval_id.isascii() and mail.decide(tables, approval_id, stored)
    if not counts:
        return _not_waiting(approval_id)
    View().show(f"{'Denied' if decision.kind == 'deny' else 'Allowed'} {approval_id}.")
    return status.OK


def edit_of(arguments: str) -> ApprovalDecision:
    try:
        value = codec.parse(arguments)
    except ValueError as error:
        raise ProfileError(f"--edit is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise ProfileError('--edit takes all the arguments as an object, such as {"path": "a"}.')
    return ApprovalDecision.edit(value)


def _not_waiting(approval_id: str) -> int:
    return _failed(
        f"No approval {redact(approval_id)!r} is waiting. It may have been decided, or withdrawn "
        "when its run was redirected or ended. Leave the id out to list those that wait."
    )


def _failed(message: str) -> int:
    View().error(message, status.FAILED)
    return status.FAILED
