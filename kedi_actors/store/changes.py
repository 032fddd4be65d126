"""From a conversation's record to the statements that store what is new in it.

They cost the same however long the conversation is. Most are a step of a run: an entry, and a
change to the row that touches no index.
"""

import json
from typing import NamedTuple

import attrs

from kedi_actors.store.database import Statement, marks
from kedi_actors.store.records import ChildRecord, ConversationRecord, hash_of
from kedi_actors.transcript import codec

dump = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode

_OFTEN = "entries, runs, ended, deferrals, head"
_SELDOM = "tree, owner, place, listed, holder, held, unfinished, changed, children"
_INSERT = f"INSERT INTO kedi_conversations ({_OFTEN}, {_SELDOM}, serial, id) VALUES " + marks(16)
# If the row isn't as its writer thinks, this is NULL, and the database refuses the transaction.
_CHECKED = (
    "serial = CASE WHEN holder = ? AND held = ? AND serial = ? THEN CAST(? AS BIGINT) END "
    "WHERE id = ?"
)
_STEP = f"UPDATE kedi_conversations SET ({_OFTEN}) = {marks(5)}, {_CHECKED}"
_UPDATE = f"UPDATE kedi_conversations SET ({_OFTEN}, {_SELDOM}) = {marks(14)}, {_CHECKED}"
_ENTRY = "INSERT INTO kedi_entries VALUES (?, ?, ?)"
_RUN = "INSERT INTO kedi_runs VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET run = excluded.run"
_APPROVAL = "INSERT INTO kedi_approvals VALUES (?, ?, ?, ?, NULL) ON CONFLICT (id) DO NOTHING"
_WITHDRAW = "DELETE FROM kedi_approvals WHERE conversation = ? AND id NOT IN "


class Row(NamedTuple):
    """What the database has of a conversation."""

    holder: int = 0
    held: int = 0
    serial: int = 0
    entries: int = 0
    runs: int = 0
    ended: int = 0
    deferrals: int = 0
    seldom: object = None
    """If this process wrote it as unfinished, what it made the other columns of."""


class Change(NamedTuple):
    statements: list[Statement]
    """The first is for the conversation's own row."""
    row: Row
    """As they leave it."""


def key_of(*values: str | None) -> str:
    """Users' text never reaches an index, which limits its length and its characters."""
    return hash_of(values)


def change(record: ConversationRecord, row: Row | None, me: int) -> Change:
    """Raises `TypeError`, `ValueError` or `RecursionError` if something in it isn't JSON."""
    key, sharing, left, had = record.id, record.sharing, record.unfinished, row or Row()
    assert sharing
    runs, ended = len(record.runs), len(record.runs) - record.in_flight
    deferrals = left.deferrals if left else ()
    children: tuple[ChildRecord, ...] = left.children if left else ()
    if left and children:  # They have a column of their own, as they are many and seldom change.
        sharing = attrs.evolve(sharing, unfinished=attrs.evolve(left, children=()))
    news = record.runs[had.ended :], record.entries[had.entries :]
    head = codec.unstructure(attrs.evolve(record, runs=news[0], entries=news[1], sharing=sharing))
    new_runs, entries = head["runs"], head["entries"]
    head["entries"], head["runs"] = [], new_runs[-1:] if record.in_flight else []

    counts = len(record.entries), runs, ended, len(deferrals)
    seldom = left and (sharing.tree, record.parent, record.owner, record.listed, children)
    values: tuple[object, ...] = (*counts, dump(head))
    is_step = seldom and seldom == had.seldom and sharing.held == had.held
    if not is_step:
        values += sharing.tree, key_of(record.owner), key_of(record.parent, record.owner)
        values += int(record.listed), me, int(sharing.held), int(bool(left)), record.changed
        values += (dump(codec.unstructure(children)),)
    if row:
        values += row.holder, row.held, row.serial
    first = _STEP if is_step else _UPDATE if row else _INSERT
    statements: list[Statement] = [(first, (*values, record.serial, key))]

    for position, entry in enumerate(entries, had.entries):
        statements.append((_ENTRY, (key, position, dump(entry))))
    if (had.runs, had.ended) != (runs, ended):
        for position, run in enumerate(new_runs, had.ended):
            whole = dump(run) if position < ended else None
            statements.append((_RUN, (run["run_id"], key, position, whole)))
    for each in deferrals:
        statements.append((_APPROVAL, (each.id, key, record.changed, dump(each.request))))
    if had.deferrals:
        kept = ["", *(each.id for each in deferrals)]
        statements.append((_WITHDRAW + marks(len(kept)), (key, *kept)))
    return Change(statements, Row(me, int(sharing.held), record.serial, *counts, seldom))
