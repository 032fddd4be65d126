"""The tools through which a model runs its children. Their docstrings are what it reads."""

import math
from collections.abc import Iterable
from typing import Annotated, Any

import attrs
import trio
from pydantic import Field

from kedi_actors import text
from kedi_actors.actors.lifecycle import Tie
from kedi_actors.actors.mailbox import Receipt
from kedi_actors.errors import CapabilityError, SubagentError
from kedi_actors.policy.profile import Profile
from kedi_actors.redaction import redact
from kedi_actors.result import SubagentResult
from kedi_actors.schemas import output_for
from kedi_actors.tools import pages
from kedi_actors.tools.builtin import Builtin, builtin
from kedi_actors.tools.call import Call, Child
from kedi_actors.transcript import Notice, ToolResult

ERROR_BYTES = 2048
WORK_BYTES = 4096

FinalSchema = dict[str, Any] | bool | None
Reply = dict[str, Any]


def parent_tools(children: Iterable[Profile], background: bool) -> list[Builtin]:
    described = {child.name: child.description for child in children}
    roster = "".join(f"\n- {name}: {about}".removesuffix(": ") for name, about in described.items())
    more = " With background, get it later with wait_subagent."
    hidden = {} if background else {"background": None}
    lifecycle = [subagent_status, wait_subagent, cancel_subagent, send_subagent_input]
    return [
        builtin(delegate_task).amended(
            f"{more if background else ''}\n\nSubagents:{roster}",
            subagent={"enum": list(described)},
            final_schema={"description": "JSON Schema of the result. Omit for text."},
            **hidden,
        ),
        builtin(continue_subagent).amended("", **hidden),
        *(builtin(fn) for fn in (lifecycle if background else [])),
        builtin(list_subagents),
        builtin(read_subagent_result),
    ]


def child_tools() -> list[Builtin]:
    return [builtin(send_parent_message)]


async def delegate_task(
    call: Call, subagent: str, task: str, final_schema: FinalSchema = None, background: bool = False
) -> Reply:
    """Give a subagent a task and get its result. It sees only the task."""
    return await _run(call, subagent, task, final_schema, background, None)


async def continue_subagent(
    call: Call, run_id: str, task: str, final_schema: FinalSchema = None, background: bool = False
) -> Reply:
    """Give a completed run a follow-up task."""
    return await _run(call, _child(call, run_id).subagent, task, final_schema, background, run_id)


async def subagent_status(call: Call, run_id: str) -> Reply:
    """Get a run's status."""
    return _handle(_child(call, run_id))


async def list_subagents(call: Call) -> Reply:
    """List your runs."""
    assert call.context.children
    return {"runs": [_handle(child) for child in call.context.children.runs.values()]}


async def wait_subagent(
    call: Call, run_id: str, timeout: Annotated[float, Field(ge=0)] | None = None
) -> Reply:
    """Wait for a run's result. timeout is in seconds."""
    child, inbox = _child(call, run_id), call.context.inbox
    with trio.move_on_after(math.inf if timeout is None else timeout):
        while not (child.outcome or inbox):
            await inbox.news()
    if child.outcome:
        return _collect(call, child)
    call.context.fence.check()  # A stop is about to end the child, so "running" would mislead.
    return _handle(child) | {"input_available": bool(inbox)}


async def cancel_subagent(call: Call, run_id: str) -> Reply:
    """Stop a run. Call wait_subagent afterwards."""
    child = _child(call, run_id)
    cancelled = child.cancel("its parent asked for that")
    await child.wait()
    return _handle(child) | {"cancelled": cancelled}


async def read_subagent_result(
    call: Call, run_id: str, offset: Annotated[int, Field(ge=0)] = 0
) -> Reply:
    """Page through a long result, or a stopped run's work."""
    children, earlier = call.context.children, None
    if children and run_id not in children.runs and _was_told_of(call, run_id):
        earlier = await children.recall(run_id)
    child = earlier or _child(call, run_id)
    if child.outcome is None:
        raise SubagentError(f"{child.name} has no result: it is {child.status}.", run_id)
    return pages.page(child, offset)


async def send_subagent_input(
    call: Call, task_id: str, message: str, interrupt: bool = False
) -> Reply:
    """Message a running subagent. interrupt stops its work first."""
    assert call.context.children
    if (child := call.context.children.runs.get(task_id)) is None:
        return attrs.asdict(Receipt.not_authorized(task_id))
    return attrs.asdict(call.context.send(task_id, child.reference, message, interrupt))


async def send_parent_message(call: Call, message: str) -> Reply:
    """Send your parent an urgent update while you work. This is not how you give your answer."""
    receipt = call.context.send("your parent", call.context.parent, message, False)
    return attrs.asdict(receipt) | {"note": "Go on with your task, and then give your answer."}


async def _run(
    call: Call, subagent: str, task: str, schema: object, background: bool, after: str | None
) -> Reply:
    if background and not call.context.background:
        raise CapabilityError("You can't run subagents in the background. Leave that out.")
    assert call.context.children
    output, tie = output_for(None, schema), Tie.BACKGROUND if background else Tie.ATTEMPT
    if call.children:
        [(_, child)] = call.children
    else:
        child = await call.context.children.delegate(subagent, task, output, tie, after)
    call.has_effects = True
    if background:
        return _handle(child)
    call.progress = f"It had started {child.run_id}."
    if child.outcome is None:  # Else a cancellation could land on a finished result.
        await child.wait()
    return _collect(call, child)


def _child(call: Call, run_id: str) -> Child:
    assert call.context.children
    if child := call.context.children.runs.get(run_id):
        return child
    raise SubagentError(
        f"not_authorized: {run_id!r} is not a run that you started for your current task. "
        "list_subagents shows those."
    )


def _was_told_of(call: Call, run_id: str) -> bool:
    """By the runtime. Inside any text that it quotes, these quotation marks would be escaped."""
    ours = ("delegate_task", "continue_subagent", "wait_subagent")
    return any(
        f'{{"run_id": {text.json_line(run_id)}' in each.text
        for each in call.context.conversation.entries
        if isinstance(each, Notice) or (isinstance(each, ToolResult) and each.tool_name in ours)
    )


def _handle(child: Child) -> Reply:
    return {
        "run_id": child.run_id,
        "task_id": child.run_id,
        "subagent": child.subagent,
        "status": child.status,
        "revision": child.revision,
    }


def _collect(call: Call, child: Child) -> Reply:
    children = call.context.children
    assert children
    if isinstance(child.outcome, SubagentResult):
        children.collect(child.run_id)
        return pages.view(child.outcome)
    error = child.outcome
    assert error
    call.context.fence.check()  # Then the notice of its fate says all of this.
    children.collect(child.run_id)
    # A failure may quote the child, so it is quoted in turn.
    report = text.json_line(text.shorten(redact(str(error)), ERROR_BYTES))
    if work := child.own_transcript.summary(WORK_BYTES):
        report += (
            f"\nWhat it had said and done, which stands: {text.json_line(work)}"
            "\nread_subagent_result gives all of that."
        )
    raise type(error)(report)
