"""The tools through which a model runs its children. Their docstrings are what it reads."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import attrs
import trio
from pydantic import Field

from kedi_actors import text
from kedi_actors.actors.journal import Call
from kedi_actors.actors.mailbox import Receipt, Sender
from kedi_actors.actors.owner import Owner
from kedi_actors.actors.role import Role
from kedi_actors.actors.task import SubagentResult, Task
from kedi_actors.errors import CapabilityError, KediError, SubagentError
from kedi_actors.port import Capabilities
from kedi_actors.redaction import redact
from kedi_actors.schemas import output_for
from kedi_actors.tools import pages
from kedi_actors.tools.builtin import Builtin, builtin

Instruction = Annotated[
    str, Field(description="Everything the subagent needs: it can't see your conversation.")
]
FinalSchema = Annotated[
    dict[str, Any] | bool | None,
    Field(description="A JSON Schema for final_result. Leave it out to get text."),
]
Background = Annotated[
    bool, Field(description="Return at once. You must call wait_subagent before you finish.")
]
Reply = dict[str, Any]


def parent_tools(children: Mapping[str, Role], capabilities: Capabilities) -> list[Builtin]:
    roster = "".join(
        f"\n- {name}: {role.profile.description}".removesuffix(": ")
        for name, role in children.items()
    )
    hidden = {} if capabilities.supports_background else {"background": None}
    others = [list_subagents, read_subagent_result]
    lifecycle = [subagent_status, wait_subagent, cancel_subagent, send_subagent_input]
    return [
        builtin(delegate_task).amended(
            f"\n\nSubagents:{roster}", subagent={"enum": list(children)}, **hidden
        ),
        builtin(continue_subagent).amended("", **hidden),
        *(builtin(fn) for fn in (lifecycle if capabilities.supports_background else [])),
        *(builtin(fn) for fn in others),
    ]


def child_tools() -> list[Builtin]:
    return [builtin(send_parent_message)]


async def delegate_task(
    call: Call,
    subagent: str,
    task: Instruction,
    final_schema: FinalSchema = None,
    background: Background = False,
) -> Reply:
    """Give a task to a subagent, in a fresh conversation, and get its result."""
    role = Owner.of(call.attempt).role(subagent)
    return await _run(call, role, task, final_schema, background, None)


async def continue_subagent(
    call: Call,
    run_id: str,
    task: str,
    final_schema: FinalSchema = None,
    background: Background = False,
) -> Reply:
    """Give a further task to a subagent that has completed, in the same conversation."""
    earlier = _child(call, run_id)
    return await _run(call, earlier.role, task, final_schema, background, earlier)


async def subagent_status(call: Call, run_id: str) -> Reply:
    """Look up a run's status. This doesn't collect its result."""
    return _handle(_child(call, run_id))


async def list_subagents(call: Call) -> Reply:
    """List the runs that you have started."""
    return {"runs": [_handle(child) for child in call.attempt.task.children.values()]}


async def wait_subagent(
    call: Call, run_id: str, timeout: Annotated[float, Field(ge=0)] | None = None
) -> Reply:
    """Collect a run's result, waiting up to `timeout` seconds if given.

    If the status is still "running", wait again. With input_available, a message for you follows.
    """
    child, inbox = _child(call, run_id), call.attempt.inbox
    with trio.move_on_after(math.inf if timeout is None else timeout):
        while not child.done.is_set() and not inbox.has_unread:
            await inbox.news()
    if child.done.is_set():
        return _collect(call, child)
    return _handle(child) | {"input_available": inbox.has_unread}


async def cancel_subagent(call: Call, run_id: str) -> Reply:
    """Stop a run. Call wait_subagent afterwards to collect its outcome."""
    child = _child(call, run_id)
    cancelled = child.cancel("its parent asked for that")
    await child.done.wait()
    return _handle(child) | {"cancelled": cancelled}


async def read_subagent_result(
    call: Call, run_id: str, offset: Annotated[int, Field(ge=0)] = 0
) -> Reply:
    """Read a page of a long result, from the next_offset of the page before."""
    child = _child(call, run_id)
    if not isinstance(child.outcome, SubagentResult):
        raise SubagentError(f"{child} has no result: it is {child.status}.", run_id)
    return pages.page(child.outcome, offset)


async def send_subagent_input(
    call: Call, task_id: str, message: str, interrupt: bool = False
) -> Reply:
    """Send more input to a running subagent. With interrupt, stop its current work first."""
    child = call.attempt.task.children.get(task_id)
    if child is None:
        return attrs.asdict(Receipt.not_authorized(task_id))
    reference = child.mailbox.reference(call.attempt.fence)
    return attrs.asdict(reference.send(message, interrupt=interrupt))


async def send_parent_message(call: Call, message: str) -> Reply:
    """Tell whoever gave you this task something early. Keep working: there may be no reply."""
    task = call.attempt.task
    sender = Sender(task.run_id, task.role.profile.name)
    return attrs.asdict(task.owner.mailbox.reference(call.attempt.fence, sender).send(message))


async def _run(
    call: Call, role: Role, task: str, schema: object, background: bool, after: Task | None
) -> Reply:
    if background and not call.attempt.task.role.backend.capabilities.supports_background:
        raise CapabilityError("You can't run subagents in the background. Leave that out.")
    child = await Owner.of(call.attempt).start(role, task, output_for(None, schema), after)
    if background:
        return _handle(child)
    call.progress = f"It had started {child.run_id}; list_subagents shows how that ended."
    if not child.done.is_set():  # Else a cancellation could land on a finished result.
        await child.done.wait()
    return _collect(call, child)


def _child(call: Call, run_id: str) -> Task:
    if child := call.attempt.task.children.get(run_id):
        return child
    raise SubagentError(
        f"not_authorized: {run_id!r} is not a run that you started for your current task. "
        "list_subagents shows those."
    )


def _handle(child: Task) -> Reply:
    return {
        "run_id": child.run_id,
        "task_id": child.run_id,
        "subagent": child.role.profile.name,
        "status": child.status,
        "revision": child.revision,
    }


def _collect(call: Call, child: Task) -> Reply:
    Owner.of(call.attempt).observe(child)
    if isinstance(child.outcome, KediError):
        # A failure may quote the child, so it is quoted in turn.
        raise type(child.outcome)(text.json_line(text.shorten(redact(str(child.outcome)), 4096)))
    assert child.outcome
    return pages.view(child.outcome)
