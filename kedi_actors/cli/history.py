"""`kedi-actors runs`: what a state file holds. It is only read, and never locked."""

import json
import shutil
import sys
from pathlib import Path
from typing import TypeAlias

import attrs
from rich.cells import cell_len, set_cell_size

from kedi_actors.cli import escapes, status
from kedi_actors.cli.views import View
from kedi_actors.errors import StateError
from kedi_actors.store.file import read
from kedi_actors.store.records import ConversationRecord, RunRecord

Stored: TypeAlias = tuple[ConversationRecord, RunRecord]

HEADINGS = ["RUN", "PROFILE", "STATUS", "TOKENS", "SUMMARY"]
WIDEST_CELL = 64
NARROWEST_SUMMARY = 20


def show(path: Path, run_id: str | None, as_json_lines: bool) -> int:
    """Print every run, or the one named, and return the exit status."""
    # Transcripts are let go as they are read, since all of them might not fit in memory.
    conversations = [attrs.evolve(each, entries=()) for each in read(path, run_id)]
    runs = [
        (conversation, run)
        for conversation in sorted(conversations, key=lambda each: each.changed)
        for run in conversation.runs
        if run_id in (None, run.run_id)
    ]
    if run_id is not None and not runs:
        raise StateError(f"{path} holds no run {run_id!r}. Leave the id out to list its runs.")
    if run_id is not None and not as_json_lines:
        return _print_result(runs[0][1])
    for line in map(_record, runs) if as_json_lines else _table(runs):
        print(line)
    sys.stdout.flush()
    return status.OK


def _record(stored: Stored) -> str:
    conversation, run = stored
    place = {
        "subagent": conversation.subagent,
        "parent": conversation.parent,
        "owner": conversation.owner,
        "conversation_id": conversation.id,
    }
    return json.dumps(attrs.asdict(run) | place)


def _print_result(run: RunRecord) -> int:
    if not run.result:
        reason = _summary(run) or "It is still running, or its process was killed."
        View().error(f"{run.run_id} has no result. {reason}", status.FAILED)
        return status.FAILED
    summary, result = run.result.task_summary, run.result.final_result
    whole = {"task_summary": summary, "final_result": result}
    View().show(escapes.exact(whole, sys.stdout.encoding) if run.result.structured else summary)
    return status.OK


def _summary(run: RunRecord) -> str:
    if run.error:
        return f"{run.error.type}: {run.error.message}"
    return run.result.task_summary if run.result else ""


def _table(runs: list[Stored]) -> list[str]:
    # Not Rich's table, which takes seconds over 10,000 runs.
    rows = [HEADINGS]
    for conversation, run in runs:
        tokens = f"{run.usage.input_tokens + run.usage.output_tokens:,}"
        cells = [run.run_id, conversation.subagent, run.status, tokens, _summary(run)]
        rows.append([escapes.line(cell) for cell in cells])
    widths = [min(max(cell_len(row[n]) for row in rows), WIDEST_CELL) for n in range(4)]
    left = shutil.get_terminal_size().columns - sum(width + 2 for width in widths)
    widths.append(max(left, NARROWEST_SUMMARY))
    return ["  ".join(map(_fit, row, widths)).rstrip() for row in rows]


def _fit(cell: str, width: int) -> str:
    if cell_len(cell[: width + 1]) > width:
        return set_cell_size(cell[:width], width - 3) + "..."
    return set_cell_size(cell, width)
