"""Version 1 of the state file, and its migration.

Each conversation had its adapter's own history as of its last completed run, and a short recap of
each completed run. Its runs had the fields that they still have, less those with a default.
"""

import re
from collections import deque
from collections.abc import Iterable
from itertools import groupby
from typing import Any

import attrs

from kedi_actors import text
from kedi_actors.errors import describe
from kedi_actors.log import logger
from kedi_actors.store import histories
from kedi_actors.store.records import ConversationRecord, RunRecord, SessionRecord
from kedi_actors.transcript import RESULT_TOOL, Entry, Input, Part, Reply, ToolResult
from kedi_actors.transcript.rendering import with_distinct_ids

_RECAP = re.compile(r"Your earlier turns in this conversation:\n(.*?)\n\nYour next task:\n", re.S)
_RECEIVED = "Received. If anything else follows, take it into account and answer again."
_CUT = "… [cut]"


@attrs.frozen
class _Turn:
    run_id: str
    task: str
    result: str


@attrs.frozen
class _Resume:
    format: str
    state: Any


@attrs.frozen
class _Conversation:
    id: str
    subagent: str
    parent: str | None
    owner: str | None
    runs: tuple[RunRecord, ...]
    turns: tuple[_Turn, ...]
    resume: _Resume | None


@attrs.frozen
class Document:
    format: str
    version: int
    conversations: tuple[_Conversation, ...]


def migrated(document: Document, written: float) -> list[ConversationRecord]:
    """All count as changed when the file was `written`, a microsecond apart to keep their order."""
    count = len(document.conversations)
    return [
        _migrated(old, written - (count - place) / 1e6)
        for place, old in enumerate(document.conversations)
    ]


def _migrated(old: _Conversation, changed: float) -> ConversationRecord:
    tasks = {turn.run_id: turn.task for turn in old.turns}
    turns = [(tasks.get(run.run_id, ""), _answer(run)) for run in old.runs if run.result]
    format, history, session = "", list[Entry](), None
    if old.resume:
        format = old.resume.format
        try:
            history = _entries(histories.read(format, old.resume.state), format)
            if token := histories.session_id(format, old.resume.state):
                session = SessionRecord(format, token)
        except Exception as error:  # Any JSON at all may be there.
            logger.warning(
                "The history of %s, in the format %r, can't be read: %s. Its transcript has only "
                "its tasks and results.",
                *(old.id, format, text.shorten(describe(error), 200)),
            )
    shares = iter(_by_turn(history, turns, format))
    entries, runs = list[Entry](), []
    for run in old.runs:
        before = len(entries)
        entries += next(shares) if run.result else []
        runs.append(attrs.evolve(run, entries_before=before, entries_after=len(entries)))
    place = old.id, old.subagent, old.parent, old.owner, old.owner is not None
    return ConversationRecord(*place, changed, tuple(runs), session, None, tuple(entries))


def _answer(run: RunRecord) -> str:
    assert run.result
    summary, result = run.result.task_summary, run.result.final_result
    whole = {"task_summary": summary, "final_result": result}
    return text.json_line(whole) if run.result.structured else summary


def _entries(items: Iterable[histories.Item], format: str) -> list[Entry]:
    """Gather parts into replies, and give each call an id of its own, and its result that id."""
    entries: list[Entry] = []
    names: dict[str, str] = {}
    renamed: dict[str, deque[str]] = {}
    for is_reply, group in groupby(items, lambda item: isinstance(item, Part)):
        members: list[Any] = list(group)
        if is_reply:
            written = Reply(members, format=format)
            entries.append(reply := with_distinct_ids(written, names))
            renamed |= {call.id: deque() for call in written.calls}
            for old, new in zip(written.calls, reply.calls, strict=True):
                renamed[old.id].append(new.id)
                names[new.id] = new.name
            continue
        for entry in members:
            if isinstance(entry, ToolResult):
                ids = renamed.get(entry.call_id) or deque([entry.call_id])
                call_id = ids.popleft() if len(ids) > 1 else ids[0]
                entry = histories.classified(entry, call_id, names.get(call_id, ""))
            entries.append(entry)
    if entries and isinstance(last := entries[-1], Reply):
        # The result of a last answer was added only when the conversation went on.
        answers = [call for call in last.calls if call.name == RESULT_TOOL]
        entries += [ToolResult(call.id, _RECEIVED, tool_name=RESULT_TOOL) for call in answers]
    return entries


def _by_turn(history: list[Entry], turns: list[tuple[str, str]], format: str) -> list[list[Entry]]:
    """The entries of each completed run. One that isn't in the history gets its task and answer."""
    missing = 0 if history else len(turns)
    recap = _RECAP.match(history[0].text) if history and isinstance(history[0], Input) else None
    if recap and (recapped := recap[1].count("\n") + 1) < len(turns):
        # The history began afresh at a later turn, as after a change of adapter.
        missing, history = recapped, [Input(recap.string[recap.end() :]), *history[1:]]
    shares: list[list[Entry]] = [
        [Input(task), Reply(answer, format=format)] for task, answer in turns[:missing]
    ]
    for place in range(missing, len(turns)):
        end = _start_of(turns[place + 1][0], history) if place + 1 < len(turns) else len(history)
        share, history = history[:end], history[end:]
        last, answer = share[-1] if share else None, turns[place][1]
        if isinstance(last, Reply) and last.text.endswith(_CUT) and len(answer) > len(last.text):
            share[-1] = Reply(answer, format=format)  # A remote agent's long answer had been cut.
        shares.append(share)
    return shares


def _start_of(task: str, history: list[Entry]) -> int:
    """Where `task` follows an answer. Nowhere, and so 0, if Codex has compacted that answer."""
    answered, task = False, task.removesuffix(_CUT)
    for place, entry in enumerate(history):
        if isinstance(entry, Reply):
            answered = all(call.name == RESULT_TOOL for call in entry.calls)
        elif answered and isinstance(entry, Input) and entry.text.startswith(task):
            return place
    return 0
