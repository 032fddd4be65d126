"""Between a task and its record in the state file, in both directions."""

from contextlib import suppress

import attrs

from kedi_actors import errors
from kedi_actors.actors.conversation import Conversation, Turn
from kedi_actors.actors.owner import Owner
from kedi_actors.actors.role import Role
from kedi_actors.actors.task import SubagentResult, Task
from kedi_actors.store.file import Change
from kedi_actors.store.records import (
    ConversationRecord,
    ErrorRecord,
    ResultRecord,
    ResumeRecord,
    RunRecord,
    TurnRecord,
    UsageRecord,
    copy_of,
)
from kedi_actors.usage import Usage

_ERRORS: dict[str, type[errors.KediError]] = {
    "UnobservedWork": errors.UnobservedWork,
    **{kind.__name__: kind for kind in errors.SubagentError.__subclasses__()},
}


def change_for(task: Task) -> Change:
    outcome, conversation, backend = task.outcome, task.conversation, task.role.backend
    result, error, state = None, None, conversation.state
    if isinstance(outcome, SubagentResult):
        result = ResultRecord(outcome.task_summary, outcome.final_result, task.output is not None)
    elif outcome:
        error = ErrorRecord(type(outcome).__name__, str(outcome))
    usage = UsageRecord(*attrs.astuple(task.account.usage))

    def resume() -> ResumeRecord | None:
        if state is None:
            return None
        return ResumeRecord(backend.state_format, backend.dump_state(state))

    record = ConversationRecord(
        id=conversation.id,
        subagent=task.role.profile.name,
        parent=task.owner.profile,
        owner=task.owner.key,
        runs=(RunRecord(task.run_id, task.status, task.revision, usage, result, error),),
        turns=tuple(TurnRecord(t.run_id, t.task, t.result) for t in conversation.turns),
        resume=None,
    )
    return Change(record, resume)


def conversation_from(record: ConversationRecord, role: Role) -> Conversation:
    turns = tuple(Turn(turn.run_id, turn.task, turn.result) for turn in record.turns)
    conversation = Conversation(record.id, turns)
    if record.resume and record.resume.format == role.backend.state_format:
        conversation.stored_state = record.resume.state
    return conversation


def task_from(run: RunRecord, owner: Owner, role: Role, conversation: Conversation) -> Task:
    task = Task(run.run_id, owner, role, role.as_child, owner.ceiling, None, conversation)
    task.revive(_outcome(role, run), run.revision)
    return task


def _outcome(role: Role, run: RunRecord) -> SubagentResult | errors.KediError:
    if run.error:
        kind = _ERRORS.get(run.error.type, errors.SubagentFailed)
        if issubclass(kind, errors.SubagentError):
            return kind(run.error.message, run.run_id)
        return kind(run.error.message)
    assert run.result
    summary, result = run.result.task_summary, copy_of(run.result).final_result
    output = result if run.result.structured else summary
    if run.result.structured and role.output:
        # It stays JSON if it was started with another type, or a validator has changed its mind.
        with suppress(Exception):
            output = role.output.load(result)
    usage = Usage(*attrs.astuple(run.usage))
    return SubagentResult(run.run_id, role.profile.name, summary, result, output, usage)
