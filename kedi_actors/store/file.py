"""The state file, which is locked while it's open and only ever replaced whole.

It holds the conversations that are in flight and the latest idle ones. The others move to the
archive, so neither a write nor memory grows with the store. A conversation is in the archive before
it leaves the file, and where both have it, the file's copy is the one that counts.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from kedi_actors.errors import StateError
from kedi_actors.store import disk, records
from kedi_actors.store.archive import Archive
from kedi_actors.store.interface import sweep_seconds
from kedi_actors.store.records import ConversationRecord, Encoded

MAX_IDLE = 64
MAX_IDLE_BYTES = 256 * 1024
"""Past either, the file keeps half as much, so that many conversations share the cost of a move."""

_NO_ROOM = " It still holds what it did. Make room for it, or choose another path."


def read(path: Path, run_id: str | None = None) -> Iterator[ConversationRecord]:
    """All conversations, or those that may have this run. It takes no lock and writes nothing."""
    if not (contents := disk.read(path)):
        raise StateError(f"{path} can't be read: No such file or directory.")
    yield from contents.conversations
    archive, seen = Archive(path), {each.id for each in contents.conversations}
    with _reporting(path, "read"):
        archived = archive.all() if run_id is None else archive.near(run_id)
        yield from (each for each in archived if each.id not in seen)


class StateFile:
    """One thread at a time may call its methods. They raise `StateError`."""

    def __init__(self, path: Path, retention: float | None = None, hidden: bool = False) -> None:
        """If `hidden`, the file is emptied as it opens, and all goes to the archive.

        That is for agents with a shell, whose sandbox hides a file only until it's replaced.
        """
        self._hidden = hidden
        self._path, self._archive, self._retention = path, Archive(path), retention
        # Under the lock one name will do, so killed writers can't leave a trail of files.
        self._temporary = Path(f"{path}.tmp")
        self._lock = filelock.FileLock(
            f"{path}.lock", blocking=False, thread_local=False, mode=0o600
        )
        self._held: dict[str, Encoded] = {}
        """What the file holds, least recently changed first."""
        self.sweep_seconds = sweep_seconds(retention) if retention else float("inf")

    def open(self) -> None:
        with _reporting(self._path, "opened"):
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise StateError(
                    f"{self._path} is in use by another runtime. Give each its own file, or wait "
                    "until the other's scopes have closed."
                ) from None
            contents = disk.read(self._path) or disk.Contents([])
            self._archive.tidy()
            # The lock was free, so whoever was running any of these is gone.
            self._held = {each.id: Encoded.of(each.as_lost()) for each in contents.conversations}
            if contents.version_1:  # Until the last step, the file is as it was.
                self._archive.back_up(contents.version_1)
            if contents.version_1 or self._hidden:
                self._write(self._held)
            if self._hidden:
                disk.replace(self._path, records.document([]), self._temporary)
        self.apply([])

    def close(self) -> None:
        self._lock.release()

    def listed(self, parent: str | None, owner: str) -> list[ConversationRecord]:
        with _reporting(self._path, "read"):
            archived = self._archive.listed(parent, owner)
            return self._select(archived, lambda each: each.is_listed_to(parent, owner))

    def find(self, run_id: str) -> list[ConversationRecord]:
        with _reporting(self._path, "read"):
            return self._select(self._archive.near(run_id), lambda each: each.has_run(run_id))

    def apply(self, changes: Iterable[ConversationRecord]) -> dict[str, str]:
        """Write all changes at once. Returns why any were left out, by their ids."""
        held, refused, changed = dict(self._held), {}, False
        for record in changes:
            try:
                encoded = Encoded.of(record, held.get(record.id))
            except Exception as error:
                refused[record.id] = records.not_json(record, error)
                continue
            held.pop(record.id, None)
            held[record.id], changed = encoded, True
        with _reporting(self._path, "written", _NO_ROOM):
            if self._sweep(held) or changed:
                self._write(held)
        return refused

    def forget(self, owner: str, ids: Iterable[str] = ()) -> None:
        """Delete this owner's conversations, and `ids`, which have become its since a write."""
        gone = {key for key, each in self._held.items() if each.record.owner == owner}.union(ids)
        with _reporting(self._path, "written", " Call forget again."):
            # The archive goes first, or a crash would bring back its older copies.
            self._archive.forget(owner, gone)
            self._write({key: each for key, each in self._held.items() if key not in gone})

    def _select(
        self, archived: Iterable[ConversationRecord], wanted: Callable[[ConversationRecord], bool]
    ) -> list[ConversationRecord]:
        found = [each for each in archived if each.id not in self._held]
        found += [each.record for each in self._held.values()]
        return [each for each in found if wanted(each) and not self._has_expired(each)]

    def _has_expired(self, record: ConversationRecord) -> bool:
        if self._retention is None or record.in_flight:
            return False
        return record.changed < time.time() - self._retention

    def _sweep(self, held: dict[str, Encoded]) -> bool:
        """Delete what has expired, if it's time to look. Returns whether `held` has lost any."""
        now = time.time()
        if self._retention is None or now < self._archive.last_swept() + self.sweep_seconds / 2:
            return False
        expired = [key for key, each in held.items() if self._has_expired(each.record)]
        for key in expired:
            del held[key]
        self._archive.expire(now - self._retention, expired, spared=held)
        return bool(expired)

    def _write(self, held: dict[str, Encoded]) -> None:
        if self._hidden:
            self._archive.add(held.values())
            self._held = {}
            return
        idle = [each for each in held.values() if not each.record.in_flight]
        size, moved = sum(each.size for each in idle), dict[str, Encoded]()
        if len(idle) > MAX_IDLE or size > MAX_IDLE_BYTES:
            for each in idle:
                if len(idle) - len(moved) > MAX_IDLE / 2 or size > MAX_IDLE_BYTES / 2:
                    moved[each.record.id], size = each, size - each.size
            self._archive.add(moved.values())
        held = {key: each for key, each in held.items() if key not in moved}
        content = records.document(each.line for each in held.values())
        disk.replace(self._path, content, self._temporary)
        self._held = held


@contextmanager
def _reporting(path: Path, action: str, remedy: str = "") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StateError(f"{path} can't be {action}: {error.strerror}.{remedy}") from error
