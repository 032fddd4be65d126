"""Telling a model what became of its children and its messages, in bounded text.

A child that was stopped may already have had effects, such as a payment. Its parent must learn of
those, or it would have them repeated.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

from kedi_actors import text
from kedi_actors.loop.conversation import Conversation
from kedi_actors.result import SubagentResult
from kedi_actors.tools.call import Child, SentMessage
from kedi_actors.transcript import Notice, Transcript

C = TypeVar("C", bound=Child)

NOTICE_BYTES = 16 * 1024
LEAST_BYTES = 320
MESSAGE_BYTES = 120

_FATES = {"waiting": "not read yet", "delivered": "delivered", "undelivered": "never delivered"}


def fate(child: Child, limit: int) -> dict[str, Any]:
    """How it ended, and what it had said and finished. An error's own text is left out."""
    about: dict[str, Any] = {"run_id": child.run_id, "subagent": child.subagent}
    about["status"] = child.status
    if isinstance(outcome := child.outcome, SubagentResult):
        about["task_summary"] = text.shorten(outcome.task_summary, limit // 2)
        if outcome.final_result is not None:
            about["final_result"] = text.shorten(text.json_line(outcome.final_result), limit // 2)
    else:
        about["work"] = child.own_transcript.summary(limit)
    return about


def fates(children: Collection[Child], limit: int) -> list[dict[str, Any]]:
    return [fate(child, max(limit // len(children), LEAST_BYTES)) for child in children]


def notice(
    ended: Mapping[C, bool], running: Collection[Child], sent: Sequence[SentMessage], can_page: bool
) -> str:
    """`ended` says of each child whether the model has been given its outcome already."""
    lines = []
    if ended:
        lines.append("These subagents of yours have ended:")
        untold = [child for child, told in ended.items() if not told]
        details = dict(zip(untold, fates(untold, NOTICE_BYTES), strict=True))
        lines += [
            text.json_line(details.get(child) or {"run_id": child.run_id, "status": child.status})
            for child in ended
        ]
        lines.append("What they finished stands. Don't have it done again.")
        if untold and can_page:
            lines.append("read_subagent_result gives all of a result, or of a stopped run's work.")
    if running:
        names = text.json_line({child.run_id: child.subagent for child in running})
        lines.append(f"These are still running, and yours to wait for: {names}")
    if sent:
        lines.append("The messages that you had sent:")
        lines += [
            text.json_line(
                {
                    "to": message.to,
                    "message": text.shorten(message.text, MESSAGE_BYTES),
                    "fate": _FATES[message.reference.fate(message.message_id)],
                }
            )
            for message in sent
        ]
    return "\n".join(lines)


def tell_of_late_results(conversation: Conversation, late: Mapping[str, Transcript]) -> None:
    """`late` has what stragglers have added to the transcripts of runs below, by their ids."""
    for run_id, added in late.items():
        work = text.json_line(added.summary(max(NOTICE_BYTES // len(late), LEAST_BYTES)))
        news = f"Calls that were cut off in {run_id}, below you, have ended since: {work}"
        if not any(type(each) is Notice and each.text == news for each in conversation.entries):
            conversation.add(Notice(news))
