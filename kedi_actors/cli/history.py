"""`runs` and `import`: what a state file or a store holds. A file is only read, and not locked."""

import json
import os
import re
import shutil
import sys
from pathlib import Path
from typing import TypeAlias

import attrs
from rich.cells import cell_len, set_cell_size

from kedi_actors.cli import escapes, status
from kedi_actors.cli.views import View
from kedi_actors.errors import StateError
from kedi_actors.redaction import redact
from kedi_actors.store import file, offline
from kedi_actors.store.location import database_at
from kedi_actors.store.records import ConversationRecord, RunRecord
from kedi_actors.transcript import Transcript

Stored: TypeAlias = tuple[ConversationRecord, RunRecord]

HEADINGS = ["RUN", "PROFILE", "STATUS", "TOKENS", "SUMMARY"]
WIDEST_CELL = 64
NARROWEST_SUMMARY = 20


def show(where: str, run_id: str | None, *, as_json_lines: bool, as_transcript: bool) -> int:
    """Print every run, or the one named, and return the exit status."""
    if _is_a_url(where):
        database = database_at(where)
        name, found = database.name, offline.read(database, run_id)
    else:
        name, found = where, file.read(_path(where), run_id)
    # Transcripts are let go as they are read, since all of them might not fit in memory.
    conversations = [each if run_id else attrs.evolve(each, entries=()) for each in found]
    runs = [
        (conversation, run)
        for conversation in sorted(conversations, key=lambda each: each.changed)
        for run in conversation.runs
        if run_id in (None, run.run_id)
    ]
    if run_id is not None and not runs:
        raise StateError(f"{name} holds no run {redact(run_id)!r}. Leave the id out to list them.")
    if as_transcript:
        transcript = Transcript(runs[0][0].entries)
        View().show(transcript.to_json() if as_json_lines else str(transcript))
        return status.OK
    if run_id is not None and not as_json_lines:
        return _print_result(runs[0][1])
    for line in map(_record, runs) if as_json_lines else _table(runs):
        print(line)
    sys.stdout.flush()
    return status.OK


def import_file(where: str, url: str) -> int:
    database = database_at(url)
    if _is_a_url(where):
        raise StateError("Give the path of a state file first, and the store's URL second.")
    fates = offline.import_file(_path(where), database)
    imported, present = len(fates["imported"]), len(fates["present"])
    View().show(f"Conversations imported: {imported:,}. Already in the store: {present:,}.")
    for key in fates["different"]:
        problem = f"{key} differs from the store's copy, which was kept. Keep the file for it."
        View().error(problem, status.FAILED)
    return status.FAILED if fates["different"] else status.OK


def _is_a_url(where: str) -> bool:
    """Even a mistyped one, as an error about a file would quote its password."""
    looks_so = re.search(r"^[\w+]{2,}:/|:.*@|\bpassword\s*=", where)
    return bool(looks_so) and not os.path.exists(where)  # noqa: PTH110 (Path's can raise)


def _path(where: str) -> Path:
    return Path(os.path.expanduser(where))  # noqa: PTH111 (Path's raises for an unknown user)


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
