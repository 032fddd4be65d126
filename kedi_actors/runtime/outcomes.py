"""From a run to its record, and back."""

import copy
from contextlib import suppress

from kedi_actors import errors
from kedi_actors.actors.mailbox import Mailbox, NoAttempt
from kedi_actors.errors import BudgetExceeded, InvalidResult, KediError, SubagentError
from kedi_actors.loop.conversation import Conversation
from kedi_actors.observe.hooks import Hooks
from kedi_actors.result import SubagentResult
from kedi_actors.runtime.profiles import ResolvedProfile
from kedi_actors.runtime.run import Place, Run
from kedi_actors.schemas import Output
from kedi_actors.store.records import (
    ConversationRecord,
    ErrorRecord,
    ResultRecord,
    RunRecord,
    UsageRecord,
)
from kedi_actors.transcript import Transcript

_ERRORS: dict[str, type[KediError]] = {
    kind.__name__: kind for kind in (*KediError.__subclasses__(), *SubagentError.__subclasses__())
}


def place_of(record: ConversationRecord) -> Place:
    return Place(record.parent, record.owner, record.listed)


def record_of(run: Run) -> RunRecord:
    outcome, result, error = run.outcome, None, None
    if isinstance(outcome, SubagentResult):
        value = copy.deepcopy(outcome.final_result)  # Its caller may change theirs.
        result = ResultRecord(outcome.task_summary, value, bool(run.output), outcome.wrapped_up)
    elif outcome:
        error = ErrorRecord.of(outcome)
    schema, usual = (output and output.schema for output in (run.output, run.profile.output))
    return RunRecord(
        run.run_id,
        run.status,
        run.revision,
        UsageRecord.of(run.usage),
        result,
        error,
        entries_before=run.began_at,
        entries_after=len(run.conversation.entries),
        schema=schema,
        typed_by_profile=schema == usual,
    )


def run_of(
    record: RunRecord,
    profile: ResolvedProfile,
    conversation: Conversation,
    asked: Output | None = None,
) -> Run:
    output = asked or (profile.output if record.typed_by_profile else None)
    run = Run(record.run_id, profile, conversation, output, record.entries_before)
    run.stored_schema = record.schema
    run.last_revision, run.last_usage = record.revision, record.usage.as_usage()
    transcript = Transcript(conversation.entries[: record.entries_after])
    if result := record.result:
        value = copy.deepcopy(result.final_result)
        said = result.task_summary, value, _output(run, result, value, asked), run.usage
        run.outcome = SubagentResult(run.run_id, run.subagent, *said, result.wrapped_up, transcript)
    elif error := record.error:
        run.outcome = error_of(error, run.run_id)
        run.outcome.transcript = transcript
    hooks = Hooks(run.run_id, None, profile.backend.name, run.subagent)
    (mailbox := Mailbox(hooks, NoAttempt(record.revision))).close()
    run.reference = mailbox.reference()
    return run


def error_of(record: ErrorRecord, run_id: str) -> KediError:
    kind = _ERRORS.get(record.type, errors.SubagentFailed)
    if kind is BudgetExceeded:
        return BudgetExceeded(record.message, run_id, record.limit)
    return kind(record.message, *([run_id] if issubclass(kind, SubagentError) else []))


def _output(run: Run, result: ResultRecord, value: object, asked: Output | None) -> object:
    if not result.structured and not asked:
        return result.task_summary
    if not asked:
        # It stays JSON if the profile's type has changed, or a validator has changed its mind.
        with suppress(Exception):
            return run.output.load(value) if run.output else value
        return value
    try:
        if not result.structured:
            raise ValueError("it answered in text")
        return asked.load(value)
    except Exception as error:
        raise InvalidResult(
            f"The stored result of {run.name} doesn't fit that output_type: {error}\n"
            "Restore it with no output_type to get it as it was stored.",
            run.run_id,
        ) from error
