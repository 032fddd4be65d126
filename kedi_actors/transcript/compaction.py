"""Shrinking what a request carries, while the transcript keeps everything.

A `Compaction` entry says how all before it is sent from then on, apart from its last `keeps`
entries: with results cut short, or replaced by a summary. Since it's an entry, requests stay the
same from one to the next until there is another. Sizes here are in characters.
"""

import collections
from collections.abc import Iterable, Sequence

import attrs

from kedi_actors import text
from kedi_actors.transcript.entries import (
    RESULT_TOOL,
    Compaction,
    Entry,
    Input,
    Notice,
    Reply,
    ToolCall,
    ToolResult,
)

PAGING_TOOL = "read_tool_result"
ATTACHMENT_CHARACTERS = 6000
"""What an image costs, roughly, in text of the same number of tokens."""
OLD_RESULT_CHARACTERS = 200

_FRAMING = 16


def compacted(entries: Sequence[Entry]) -> list[Entry]:
    """The entries as they are to be sent, with no `Compaction` left among them."""
    sent: list[Entry] = []
    start, summary = 0, None
    cap: int | None = None
    pending: list[tuple[int, int]] = []  # From which entry down each cap holds.
    is_behind = False
    for index in reversed(range(len(entries))):
        if index < start:
            break
        entry = entries[index]
        if isinstance(entry, Compaction):
            is_behind = True
            if entry.summary is None:
                pending.append((index - entry.keeps, entry.result_characters))
            elif summary is None:
                start, summary = index - entry.keeps, entry
            continue
        if pending:
            cap = min((limit for end, limit in pending if index < end), default=None)
        if isinstance(entry, ToolResult) and cap is not None:
            entry = _cleared(entry, cap)
        elif isinstance(entry, Reply) and is_behind:  # What it was signed with has changed.
            entry = attrs.evolve(entry, context="compacted")
        sent.append(entry)
    if summary and summary.summary:
        pinned = [
            e for e in entries[: max(start, 0)] if isinstance(e, Input) and e.id in summary.pinned
        ]
        sent += [Notice(summary.summary, summary.id), *reversed(pinned)]
    return sent[::-1]


def _cleared(result: ToolResult, limit: int) -> ToolResult:
    if len(result.text) <= 2 * limit and not result.attachments:
        return result
    note = (
        f"[Cut to save room. To read on, call {PAGING_TOOL} with "
        f"call_id={text.json_line(result.call_id)} and offset={limit}.]"
    )
    return attrs.evolve(result, text=f"{result.text[:limit]}\n{note}", attachments=())


def size(entries: Iterable[Entry], longest_result: int) -> int:
    total = 0
    for entry in entries:
        if isinstance(entry, Reply):
            calls = sum(len(call.name) + len(call.arguments_json) for call in entry.calls)
            total += len(entry.text) + calls + _FRAMING
        elif isinstance(entry, Notice):
            total += len(entry.text)
        elif not isinstance(entry, Compaction):
            length = len(entry.text)
            total += min(length, longest_result) if isinstance(entry, ToolResult) else length
            total += ATTACHMENT_CHARACTERS * len(entry.attachments) + _FRAMING
    return total


def summarized_until(entries: Sequence[Entry]) -> tuple[int, str]:
    """Where the last summary stops, and its text."""
    for index in reversed(range(len(entries))):
        if isinstance(entry := entries[index], Compaction) and entry.summary is not None:
            return max(index - entry.keeps, 0), entry.summary
    return 0, ""


def recent_from(entries: Sequence[Entry], room: int, longest_result: int) -> int:
    """Where the latest entries that fit in `room` begin. No call is parted from its result.

    Whatever their size, the last reply's calls and all that follows them count as recent.
    """
    floor, _ = summarized_until(entries)
    found = None
    for index in reversed(range(floor, len(entries))):
        entry = entries[index]
        room -= size([entry], longest_result)
        if isinstance(entry, Reply):
            if room < 0:
                return found or (index if entry.calls else index + 1)
            found = index
    return floor


def pinned(entries: Sequence[Entry], began_at: int, room: int) -> tuple[str, ...]:
    """The ids of the owner's input that stays beside a summary.

    All that this run was given stays. If they fit, so do the conversation's first input and
    whatever earlier runs left unanswered, such as the task of one that is being resumed.
    """
    first: Input | None = None
    unanswered: list[Input] = []
    for entry in entries[:began_at]:
        if isinstance(entry, Input) and not entry.sender:
            first = first or entry
            unanswered.append(entry)
        elif isinstance(entry, Reply) and entry.finish == "stop" and not _does_work(entry):
            unanswered.clear()
    kept = [first] if first and size([first], 0) <= room // 5 else []
    for each in unanswered:
        if each not in kept and size([*kept, each], 0) <= room // 2:
            kept.append(each)
    kept += [each for each in entries[began_at:] if isinstance(each, Input) and not each.sender]
    return tuple(each.id for each in kept)


def _does_work(reply: Reply) -> bool:
    return any(call.name != RESULT_TOOL for call in reply.calls)


def effects(entries: Sequence[Entry], end: int, room: int) -> str:
    """Each call before `end` that had effects. If they don't all fit, the oldest are counted."""
    results = {entry.call_id: entry for entry in entries if isinstance(entry, ToolResult)}
    calls = [call for entry in entries[:end] if isinstance(entry, Reply) for call in entry.calls]
    done = [(call, results[call.id]) for call in calls if call.id in results]
    done = [(call, result) for call, result in done if result.had_effects]
    share = min(max(room // max(2 * len(done), 1), 40), 400)
    lines: list[str] = []
    for call, result in reversed(done):
        line = _described(call, result, share)
        if (room := room - len(line)) < 0:
            counts = collections.Counter(call.name for call, _ in done[: len(done) - len(lines)])
            lines.append(f"Before these, this many of each: {text.json_line(counts)}")
            break
        lines.append(line)
    return "\n".join(reversed(lines))


def _described(call: ToolCall, result: ToolResult, share: int) -> str:
    arguments = text.shorten(" ".join(call.arguments_json.split()), max(share, 120))
    outcome = text.json_line(text.shorten(result.text, share)) if share > 40 else ""
    return f"{call.name} {arguments}: {result.status} {outcome}".rstrip()
