"""Work on a store that needs no runtime: importing a state file, reading, and ending a lost run.

It all blocks, so it's for the command line or a store's thread.
"""

import collections
import itertools
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Literal, TypeAlias

import attrs

from kedi_actors.errors import StateError
from kedi_actors.store import file, mail
from kedi_actors.store.database import Database
from kedi_actors.store.records import ConversationRecord, ErrorRecord, Sharing, Unfinished
from kedi_actors.store.shared import new_holder
from kedi_actors.store.sqlite import Sqlite
from kedi_actors.store.tables import Tables

Fate: TypeAlias = Literal["imported", "present", "different"]

BATCH = 100
"""How many conversations share a transaction, during which SQLite's other writers wait."""

_NOTHING = Unfinished(letters=(), unread=(), children=())


@contextmanager
def existing(database: Database, *, writes: bool = False) -> Iterator[Tables]:
    """A transaction on a store that some runtime has made. Any other database is left as it is."""
    with closing(database.connection(holder := new_holder())) as connection:
        if not isinstance(database, Sqlite) or _is_a_store(database.path):
            with connection.transaction(writes=writes) as db:
                if db.has_table("kedi_schema"):
                    (tables := Tables(db, holder)).check_version(database.name)
                    yield tables
                    return
    raise StateError(f"There is no store at {database.name}. Check its URL.")


def _is_a_store(path: Path) -> bool:
    # Our own connection would create the file, or change the journal of someone else's.
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True)) as raw,
    ):
        return bool(raw.execute("SELECT 1 FROM kedi_schema").fetchall())
    return False


def read(database: Database, run_id: str | None = None) -> Iterator[ConversationRecord]:
    """All conversations, or the one with this run. What no live process is running is lost."""
    with existing(database) as tables:
        for key in tables.all_ids() if run_id is None else [run_id]:
            if record := tables.find(key):
                yield record.as_lost()


def import_file(path: Path, database: Database) -> dict[Fate, list[str]]:
    """Copy a state file and its archive. Returns the ids of its conversations, by their fates."""
    for _ in file.read(path):  # So that nothing is written if any of it is damaged.
        pass
    fates, records = collections.defaultdict[Fate, list[str]](list), file.read(path)
    with closing(database.connection(holder := new_holder())) as connection:
        with connection.transaction(writes=True) as db:
            Tables(db, holder).open(database.name)
        while batch := list(itertools.islice(records, BATCH)):
            with connection.transaction(writes=True) as db:
                for record in batch:
                    fates[_import(Tables(db, holder), record.as_lost())].append(record.id)
    return fates


def _import(tables: Tables, record: ConversationRecord) -> Fate:
    serial = 0
    if stored := tables.find(record.id):
        is_as_long = len(stored.entries) >= len(record.entries)
        if is_as_long and stored.runs[: len(record.runs)] == record.runs:
            return "present"
        start = record.runs[: len(stored.runs)], record.entries[: len(stored.entries)]
        if stored.unfinished or start != (stored.runs, stored.entries):
            return "different"
        serial = stored.serial  # It has gone on in the file alone.
    sharing = Sharing(record.id, held=False, based_on=serial)
    new = attrs.evolve(record, serial=max(record.serial, serial) + 1, sharing=sharing)
    return "different" if tables.write([new]).refused else "imported"


def cancel_lost(tables: Tables, run_id: str, mark: str) -> bool:
    """Store a lost run and all below it as cancelled, so that no process recovers them.

    False if it isn't lost, or if a process has just taken it. A retry has the same `mark`.
    """
    ended, waiting = [], [run_id]
    for key in waiting:
        record = tables.find(key)
        if not (record and record.has_in_flight(key)) or record.is_held:
            continue
        assert record.sharing
        left = record.unfinished or _NOTHING
        # As after `Session.stop`, a session keeps its background children and its input.
        is_turn, kept = record.session_key is not None, None
        for child in left.children:
            if not (is_turn and child.origin and child.origin.tie == "BACKGROUND"):
                waiting.append(child.run_id)
        if is_turn and (left.letters or left.children):
            kept = attrs.evolve(_NOTHING, letters=left.letters, children=left.children)
            kept = attrs.evolve(kept, spending=left.spending, is_streamed=left.is_streamed)
        error = ErrorRecord("SubagentCancelled", f"{key} was cancelled after its process ended.")
        stopped = attrs.evolve(left, stop=left.stop or error, is_due=False)
        sharing = attrs.evolve(record.sharing, based_on=record.serial, unfinished=stopped)
        record = attrs.evolve(record, sharing=sharing).as_lost()
        record = attrs.evolve(record, sharing=attrs.evolve(sharing, unfinished=kept))
        ended.append(attrs.evolve(record, serial=record.serial + 1, changed=time.time()))
    # As another holder, so that even this process is refused if it takes what it read before.
    other = Tables(tables.db, new_holder(), {tables.me: True})
    if ended and not other.write(ended).refused:
        mail.leave_mark(tables, mark, ended[0].id)
    return mail.has_mark(tables, mark)
