"""The tables, and the SQL for conversations. It's the same on every database.

A write is the only way to take a conversation, and to learn that one was taken.
"""

import collections
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import attrs

from kedi_actors.errors import StateError
from kedi_actors.store.changes import Change, Row, change, key_of
from kedi_actors.store.database import Connection, Transaction, marks
from kedi_actors.store.records import ConversationRecord, Sharing, not_json
from kedi_actors.transcript import codec

VERSION = 1
AT_ONCE = 500
"""How many values follow one IN."""
LISTED = 100
"""How many of an owner's latest finished conversations a scope or a model starts out with."""
NOBODY = 2**62 - 1
"""A holder that is never alive."""

_BELONGS = "conversation TEXT NOT NULL REFERENCES kedi_conversations ON DELETE CASCADE"
_SCHEMA = f"""
    CREATE TABLE kedi_schema (version INTEGER NOT NULL);
    INSERT INTO kedi_schema VALUES ({VERSION});
    CREATE TABLE kedi_conversations (
        id TEXT PRIMARY KEY, tree TEXT NOT NULL, owner TEXT NOT NULL, place TEXT NOT NULL,
        listed INTEGER NOT NULL, holder BIGINT NOT NULL, held INTEGER NOT NULL,
        unfinished INTEGER NOT NULL, serial BIGINT NOT NULL, changed DOUBLE PRECISION NOT NULL,
        entries INTEGER NOT NULL, runs INTEGER NOT NULL, ended INTEGER NOT NULL,
        deferrals INTEGER NOT NULL, head TEXT NOT NULL, children TEXT NOT NULL
    );
    CREATE INDEX kedi_by_owner ON kedi_conversations (owner, place, listed, unfinished, changed);
    CREATE INDEX kedi_by_age ON kedi_conversations (changed) WHERE held = 0;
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

_RELEASE = "UPDATE kedi_conversations SET held = 0 WHERE held = 1 AND holder = ?"
# An UPDATE of a row that has gone is no error. This is, so the database undoes the transaction.
_MUST_EXIST = (
    "INSERT INTO kedi_schema SELECT CAST(NULL AS INTEGER) "
    "WHERE NOT EXISTS (SELECT 1 FROM kedi_conversations WHERE id = ?)"
)


class Refusal(NamedTuple):
    """Why a conversation wasn't written."""

    problem: str | None = None
    """None if another process has it, or has forgotten it."""


class Written(NamedTuple):
    rows: dict[str, Row]
    refused: dict[str, Refusal]


def write_known(
    connection: Connection, me: int, records: Sequence[ConversationRecord], rows: dict[str, Row]
) -> Written | None:
    """`Tables.write` with no reading first, for conversations that are new or are in `rows`.

    The statements themselves check the hold. On None, it takes `Tables.write` to say what is wrong.
    """
    changes: dict[str, Change] = {}
    for record in sorted(records, key=lambda each: each.id):  # The order in which all lock them.
        if (row := rows.get(record.id)) is None and _sharing(record).based_on:
            return None
        try:
            changes[record.id] = change(record, row, me)
        except (TypeError, ValueError, RecursionError):
            return None
    statements = [each.statements[0] for each in changes.values()]
    statements += [later for each in changes.values() for later in each.statements[1:]]
    # Or a new child would bring back a part of a tree that has been forgotten.
    joined = {_sharing(each).tree for each in records if each.id not in rows}
    statements += [(_MUST_EXIST, [top]) for top in joined & rows.keys()]
    counts = connection.attempt(statements)
    if counts is None or not all(counts[: len(changes)]):  # A row that has gone was forgotten.
        return None
    return Written({key: each.row for key, each in changes.items()}, {})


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

    def write(self, records: Sequence[ConversationRecord]) -> Written:
        """All of a tree is written, or if any of it is no longer ours, none."""
        select = (
            "SELECT id, holder, held, serial, entries, runs, ended, deferrals "
            f"FROM kedi_conversations WHERE id IN {{}} ORDER BY id {self.db.for_update}"
        )
        ids = sorted(each.id for each in records)
        rows = {key: Row(*row) for key, *row in self._for_each(select, ids)}
        lost = {_sharing(r).tree for r in records if not self._may_write(r, rows.get(r.id))}
        refused = {each.id: Refusal() for each in records if _sharing(each).tree in lost}
        changes: dict[str, Change] = {}
        for record in (each for each in records if each.id not in refused):
            try:
                changes[record.id] = change(record, rows.get(record.id), self.me)
            except (TypeError, ValueError, RecursionError) as error:
                refused[record.id] = Refusal(not_json(record, error))
        statements = [s for each in changes.values() for s in each.statements]
        # If only a part was taken, nobody could recover the rest for as long as this process lived.
        statements += [(f"{_RELEASE} AND tree = ?", (self.me, tree)) for tree in lost]
        self.db.execute_all(statements)
        return Written({key: each.row for key, each in changes.items()}, refused)

    def _may_write(self, record: ConversationRecord, row: Row | None) -> bool:
        based_on = _sharing(record).based_on
        if row is None:
            return not based_on
        is_unchanged = row.serial == based_on
        return row.holder == self.me or (
            is_unchanged and not (row.held and self.is_alive(row.holder))
        )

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
        """The latest that have finished, and all others that have a run which is over or lost."""
        there = "owner = ? AND place = ? AND listed = 1 AND unfinished = ?"
        place = key_of(owner), key_of(parent, owner)
        found = self._read(f"{there} ORDER BY changed DESC LIMIT {LISTED}", *place, 0)
        select = f"SELECT id, ended, holder, held FROM kedi_conversations WHERE {there}"
        for key, ended, holder, held in self.db.execute(select, *place, 1):
            if ended or not (held and self.is_alive(holder)):
                found += self._read("id = ?", key)
        return sorted({each.id: each for each in found}.values(), key=lambda each: each.changed)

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
        rows = []
        for (holder,) in holders:
            if not self.is_alive(holder):
                rows += self.db.execute(f"{select} AND held = 1 AND holder = ?", holder)
        rows += self._for_each(f"{select} AND held = 0 AND place IN {{}}", list(places))
        return [(place, key) for _, place, key in sorted(rows) if place in places]

    def _read(
        self, where: str, *values: object, earlier: ConversationRecord | None = None
    ) -> list[ConversationRecord]:
        """Entries and ended runs never change, so the counts in a row say exactly which it had."""
        columns = "id, holder, held, serial, entries, ended, head, children"
        rows = self.db.execute(f"SELECT {columns} FROM kedi_conversations WHERE {where}", *values)
        had_entries = earlier.entries if earlier else ()
        had_runs = earlier.runs[: len(earlier.runs) - earlier.in_flight] if earlier else ()
        is_held = {key: bool(held) and self.is_alive(holder) for key, holder, held, *_ in rows}
        entries = self._parts("entry", "entries", len(had_entries), {r[0]: r[4] for r in rows})
        runs = self._parts("run", "runs", len(had_runs), {r[0]: r[5] for r in rows})
        select = "SELECT id, serial FROM kedi_conversations WHERE id IN {}"
        found, now = [], dict(self._for_each(select, list(is_held)))
        for key, _, _, serial, _, _, head, children in (row for row in rows if row[0] in now):
            if now[key] != serial and not is_held[key]:
                # A holder that has only just finished and left would pass for a dead one.
                found += self._read("id = ?", key, earlier=earlier)
                continue
            try:
                fields = codec.parse(head) | {"serial": serial}
                fields["entries"] = list(map(codec.parse, entries[key]))
                fields["runs"][:0] = map(codec.parse, runs[key])
                fields["sharing"]["held"] = is_held[key]
                if left := fields["sharing"]["unfinished"]:
                    left["children"] = codec.parse(children)
                new = codec.structure(fields, ConversationRecord)
            except (ValueError, TypeError, KeyError) as error:
                raise StateError(f"The stored conversation {key} is malformed: {error}.") from None
            whole = had_entries + new.entries, had_runs + new.runs
            found.append(attrs.evolve(new, entries=whole[0], runs=whole[1]))
        return found

    def _parts(
        self, column: str, table: str, start: int, ends: dict[str, int]
    ) -> dict[str, list[str]]:
        parts = collections.defaultdict[str, list[str]](list)
        select = (
            f"SELECT conversation, position, {column} FROM kedi_{table} "
            "WHERE conversation IN {} AND position >= ? ORDER BY conversation, position"
        )
        wanted = [key for key, end in ends.items() if end > start]
        for key, position, part in self._for_each(select, wanted, start):
            if position < ends[key]:
                parts[key].append(part)
        return parts

    def _for_each(self, select: str, keys: Sequence[str], *values: object) -> Iterator[Any]:
        """The rows of a SELECT that has `IN {}`."""
        for start in range(0, len(keys), AT_ONCE):
            some = keys[start : start + AT_ONCE]
            yield from self.db.execute(select.format(marks(len(some))), *some, *values)


def _sharing(record: ConversationRecord) -> Sharing:
    assert record.sharing
    return record.sharing
