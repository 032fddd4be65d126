"""The tables, and the SQL for conversations. It's the same on every database.

A write adds only the entries and runs that are new, so it costs the same however long the
conversation is. It's also the only way to take a conversation, and to learn that one was taken.
"""

import hashlib
import json
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import attrs

from kedi_actors.errors import StateError
from kedi_actors.store.database import Transaction, marks
from kedi_actors.store.records import ConversationRecord, Sharing
from kedi_actors.transcript import codec

VERSION = 1
AT_ONCE = 500
"""How many values follow one IN."""

_BELONGS = "conversation TEXT NOT NULL REFERENCES kedi_conversations ON DELETE CASCADE"
_SCHEMA = f"""
    CREATE TABLE kedi_schema (version INTEGER NOT NULL);
    INSERT INTO kedi_schema VALUES ({VERSION});
    CREATE TABLE kedi_conversations (
        id TEXT PRIMARY KEY, tree TEXT NOT NULL, owner TEXT NOT NULL, place TEXT NOT NULL,
        listed INTEGER NOT NULL, holder BIGINT NOT NULL, held INTEGER NOT NULL,
        unfinished INTEGER NOT NULL, serial BIGINT NOT NULL, changed DOUBLE PRECISION NOT NULL,
        entries INTEGER NOT NULL, runs INTEGER NOT NULL, ended INTEGER NOT NULL,
        deferrals INTEGER NOT NULL, head TEXT NOT NULL
    );
    CREATE INDEX kedi_by_owner ON kedi_conversations (owner, place, listed);
    CREATE INDEX kedi_held ON kedi_conversations (holder) WHERE held = 1;
    CREATE INDEX kedi_unfinished ON kedi_conversations (tree) WHERE unfinished = 1;
    CREATE INDEX kedi_unheld ON kedi_conversations (place)
        WHERE unfinished = 1 AND held = 0 AND id = tree;
    CREATE TABLE kedi_entries (
        {_BELONGS}, position INTEGER NOT NULL, entry TEXT NOT NULL,
        PRIMARY KEY (conversation, position)
    );
    CREATE TABLE kedi_runs (id TEXT PRIMARY KEY, {_BELONGS}, position INTEGER NOT NULL, run TEXT);
    CREATE INDEX kedi_runs_in ON kedi_runs (conversation, position);
    CREATE TABLE kedi_commands (
        id TEXT PRIMARY KEY, {_BELONGS}, sender BIGINT NOT NULL, sent DOUBLE PRECISION NOT NULL,
        command TEXT NOT NULL, answer TEXT
    );
    CREATE INDEX kedi_commands_to ON kedi_commands (conversation);
    CREATE TABLE kedi_approvals (
        id TEXT PRIMARY KEY, {_BELONGS}, asked DOUBLE PRECISION NOT NULL, request TEXT NOT NULL,
        decision TEXT
    );
    CREATE INDEX kedi_approvals_in ON kedi_approvals (conversation)
"""

_COLUMNS = (
    "tree, owner, place, listed, holder, held, unfinished, "
    "serial, changed, entries, runs, ended, deferrals, head"
)
_INSERT = f"INSERT INTO kedi_conversations ({_COLUMNS}, id) VALUES {marks(range(15))}"
_UPDATE = f"UPDATE kedi_conversations SET ({_COLUMNS}) = {marks(range(14))} WHERE id = ?"
_RELEASE = "UPDATE kedi_conversations SET held = 0 WHERE held = 1 AND holder = ?"
_RUN = "INSERT INTO kedi_runs VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET run = excluded.run"
_APPROVAL = "INSERT INTO kedi_approvals VALUES (?, ?, ?, ?, NULL) ON CONFLICT (id) DO NOTHING"


class Refusal(NamedTuple):
    """Why a conversation wasn't written."""

    problem: str | None = None
    """None if another process has it, or has forgotten it."""


class _Row(NamedTuple):
    holder: int = 0
    held: int = 0
    serial: int = 0
    entries: int = 0
    runs: int = 0
    ended: int = 0
    deferrals: int = 0


def key_of(*values: str | None) -> str:
    """Users' text never reaches an index, which limits its length and its characters."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:32]


def dump(value: object) -> str:
    return json.dumps(value, allow_nan=False)


@attrs.define
class Tables:
    """One transaction's use of them, by the holder `me`."""

    db: Transaction
    me: int
    _alive: dict[int, bool] = attrs.Factory(dict)

    def open(self, name: str) -> None:
        db = self.db
        if not db.has_table("kedi_schema"):  # Otherwise one paused opening would block all others.
            db.lock_schema()
        if not db.has_table("kedi_schema"):
            for statement in _SCHEMA.split(";"):
                db.execute(statement)
        self.check_version(name)
        # An earlier opening may have closed before it could say so.
        db.execute(_RELEASE, self.me)

    def check_version(self, name: str) -> None:
        [(version,)] = self.db.execute("SELECT version FROM kedi_schema")
        if version != VERSION:
            raise StateError(
                f"The store {name} has version {version}, and this release reads versions up to "
                f"{VERSION}. Open it with the release that wrote it, or a later one."
            )

    def is_alive(self, holder: int) -> bool:
        if holder not in self._alive:
            self._alive[holder] = holder == self.me or self.db.is_alive(holder)
        return self._alive[holder]

    # Writing.

    def write(self, records: Sequence[ConversationRecord]) -> dict[str, Refusal]:
        """All of a tree is written, or if any of it is no longer ours, none."""
        rows: dict[str, _Row] = {}
        for start in range(0, len(records), AT_ONCE):
            ids = [each.id for each in records[start : start + AT_ONCE]]
            found = self.db.execute(
                f"SELECT id, {', '.join(_Row._fields)} FROM kedi_conversations "
                f"WHERE id IN {marks(ids)} ORDER BY id {self.db.for_update}",
                *ids,
            )
            rows |= {key: _Row(*row) for key, *row in found}
        lost = {_sharing(r).tree for r in records if not self._may_write(r, rows.get(r.id))}
        refused = {each.id: Refusal() for each in records if _sharing(each).tree in lost}
        statements: dict[str, list[Sequence[object]]] = {}
        for record in (each for each in records if each.id not in refused):
            try:
                changes = self._changes(record, rows.get(record.id))
            except (TypeError, ValueError, RecursionError) as error:
                refused[record.id] = Refusal(
                    f"{record.runs[-1].run_id} can't be stored, because its adapter's state isn't "
                    f"JSON: {error}. Keep such values out of its replies and its session."
                )
                continue
            for statement, values in changes.items():
                statements.setdefault(statement, []).extend(values)
        for statement in sorted(statements, key=lambda each: each != _INSERT):
            if statements[statement]:
                self.db.execute_many(statement, statements[statement])
        return refused

    def _may_write(self, record: ConversationRecord, row: _Row | None) -> bool:
        based_on = _sharing(record).based_on
        if row is None:
            return not based_on
        is_unchanged = row.serial == based_on
        return row.holder == self.me or (
            is_unchanged and not (row.held and self.is_alive(row.holder))
        )

    def _changes(
        self, record: ConversationRecord, row: _Row | None
    ) -> dict[str, list[Sequence[object]]]:
        key, sharing, runs, had = record.id, _sharing(record), record.runs, row or _Row()
        ended = len(runs) - record.in_flight
        deferrals = sharing.unfinished.deferrals if sharing.unfinished else ()
        new = attrs.evolve(record, runs=runs[had.ended :], entries=record.entries[had.entries :])
        head = codec.unstructure(new)
        entries, new_runs = head["entries"], head["runs"]
        head["entries"], head["runs"] = [], new_runs[-1:] if record.in_flight else []
        owner, place = key_of(record.owner), key_of(record.parent, record.owner)
        flags = record.listed, self.me, sharing.held, sharing.unfinished is not None
        counts = len(record.entries), len(runs), ended, len(deferrals)
        values = sharing.tree, owner, place, *map(int, flags), record.serial, record.changed
        changes: dict[str, list[Sequence[object]]] = {
            _UPDATE if row else _INSERT: [(*values, *counts, dump(head), key)],
            "INSERT INTO kedi_entries VALUES (?, ?, ?)": [
                (key, position, dump(entry)) for position, entry in enumerate(entries, had.entries)
            ],
            _APPROVAL: [(each.id, key, record.changed, dump(each.request)) for each in deferrals],
        }
        if (had.runs, had.ended) != (len(runs), ended):
            changes[_RUN] = [
                (run["run_id"], key, position, dump(run) if position < ended else None)
                for position, run in enumerate(new_runs, had.ended)
            ]
        if had.deferrals:
            kept = ["", *(each.id for each in deferrals)]
            withdraw = (
                f"DELETE FROM kedi_approvals WHERE conversation = ? AND id NOT IN {marks(kept)}"
            )
            changes[withdraw] = [(key, *kept)]
        return changes

    def forget(self, owner: str) -> None:
        holders = self.db.execute(
            "SELECT holder FROM kedi_conversations WHERE owner = ? AND held = 1 "
            + self.db.for_update,
            key_of(owner),
        )
        if any(holder != self.me and self.is_alive(holder) for (holder,) in holders):
            raise StateError(
                f"The owner {owner!r} can't be forgotten while another process has a run or a "
                "session of its. End those, and then call forget again."
            )
        self.db.execute("DELETE FROM kedi_conversations WHERE owner = ?", key_of(owner))

    def expire(self, before: float) -> None:
        self.db.execute(
            "DELETE FROM kedi_conversations WHERE changed < ? AND held = 0 AND tree NOT IN "
            "(SELECT id FROM kedi_conversations WHERE unfinished = 1 AND id = tree)",
            before,
        )

    def release_the_dead(self, before: float) -> None:
        """Let go of what they held, and delete the commands that they sent `before` that time."""
        for (holder,) in self.db.execute(
            "SELECT DISTINCT holder FROM kedi_conversations WHERE held = 1 "
            "UNION SELECT sender FROM kedi_commands"
        ):
            if not self.is_alive(holder):
                self.db.execute(_RELEASE, holder)
                stale = "DELETE FROM kedi_commands WHERE sender = ? AND sent < ?"
                self.db.execute(stale, holder, before)

    # Reading.

    def find(
        self, run_id: str, earlier: ConversationRecord | None = None
    ) -> ConversationRecord | None:
        """The conversation with this run or this id. What `earlier` has of it isn't read again."""
        if not (run_id.isascii() and run_id.isprintable()):
            return None
        where = "id = COALESCE((SELECT conversation FROM kedi_runs WHERE id = ?), ?)"
        return next(iter(self._read(where, run_id, run_id, earlier=earlier)), None)

    def listed(self, parent: str | None, owner: str) -> list[ConversationRecord]:
        where = "owner = ? AND place = ? AND listed = 1 ORDER BY changed"
        return self._read(where, key_of(owner), key_of(parent, owner))

    def holders(self, owner: str) -> list[tuple[int, int]]:
        """Those who last wrote this owner's conversations, and whether they still held them."""
        select = "SELECT DISTINCT holder, held FROM kedi_conversations WHERE owner = ?"
        return self.db.execute(select, key_of(owner))

    def all_ids(self) -> list[str]:
        return [key for (key,) in self.db.execute("SELECT id FROM kedi_conversations")]

    def tree(self, top: str) -> list[ConversationRecord]:
        """The top first, then all below it that are unfinished, and the children that they know."""
        found = self._read("id = ?", top)
        found += self._read("tree = ? AND unfinished = 1 AND id <> tree", top)
        has = {run.run_id for each in found for run in each.runs}
        known = [c for each in found if each.unfinished for c in each.unfinished.children]
        for child in known:
            if child.run_id not in has and (record := self.find(child.run_id)):
                found.append(record)
                has.update(run.run_id for run in record.runs)
                if child.origin and record.unfinished:  # `top` is a part of a larger tree.
                    known += record.unfinished.children
        return found

    def lost_trees(self, places: Collection[str]) -> list[tuple[str, str]]:
        """The place and the id of each, oldest first."""
        holders = self.db.execute("SELECT DISTINCT holder FROM kedi_conversations WHERE held = 1")
        select = (
            "SELECT changed, place, id FROM kedi_conversations WHERE unfinished = 1 AND id = tree"
        )
        rows, wanted = [], list(places)
        for (holder,) in holders:
            if not self.is_alive(holder):
                rows += self.db.execute(f"{select} AND held = 1 AND holder = ?", holder)
        for start in range(0, len(wanted), AT_ONCE):
            some = wanted[start : start + AT_ONCE]
            rows += self.db.execute(f"{select} AND held = 0 AND place IN {marks(some)}", *some)
        return [(place, key) for _, place, key in sorted(rows) if place in places]

    def _read(
        self, where: str, *values: object, earlier: ConversationRecord | None = None
    ) -> list[ConversationRecord]:
        """Entries and ended runs never change, so the counts in a row say exactly which it had."""
        found, columns = [], "id, holder, held, serial, entries, ended, head"
        rows = self.db.execute(f"SELECT {columns} FROM kedi_conversations WHERE {where}", *values)
        had_entries = earlier.entries if earlier else ()
        had_runs = tuple(run for run in earlier.runs if not run.in_flight) if earlier else ()
        for key, holder, held, serial, entries, ended, head in rows:
            is_held = bool(held) and self.is_alive(holder)
            try:
                fields = codec.parse(head)
                fields["entries"] = self._part("entry", "entries", key, len(had_entries), entries)
                fields["runs"][:0] = self._part("run", "runs", key, len(had_runs), ended)
                fields["sharing"]["held"] = is_held
                new = codec.structure(fields, ConversationRecord)
            except (ValueError, TypeError, KeyError) as error:
                raise StateError(f"The stored conversation {key} is malformed: {error}.") from None
            now = self.db.execute("SELECT serial FROM kedi_conversations WHERE id = ?", key)
            if now == [(serial,)] or (now and is_held):
                whole = had_entries + new.entries, had_runs + new.runs
                found.append(attrs.evolve(new, entries=whole[0], runs=whole[1]))
            elif now:  # A holder that has only just finished and left would pass for a dead one.
                found += self._read("id = ?", key, earlier=earlier)
        return found

    def _part(self, column: str, table: str, key: str, start: int, end: int) -> list[Any]:
        if start >= end:
            return []
        rows = self.db.execute(
            f"SELECT {column} FROM kedi_{table} "
            "WHERE conversation = ? AND position >= ? AND position < ? ORDER BY position",
            key,
            start,
            end,
        )
        return [codec.parse(each) for (each,) in rows]


def _sharing(record: ConversationRecord) -> Sharing:
    assert record.sharing
    return record.sharing
