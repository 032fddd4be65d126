"""SQLite, for the processes of one machine.

Each holder has two files in a folder beside the database. The operating system's lock on one shows
that it's alive, and setting the time of the other, its bell, wakes it.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import attrs
import filelock
import trio

from kedi_actors.errors import StateError
from kedi_actors.store.database import Statement

POLL_SECONDS = 0.004
BUSY_SECONDS = 5


@attrs.frozen
class Sqlite:
    path: Path

    @property
    def name(self) -> str:
        return str(self.path)

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(Path(f"{self.path}{end}") for end in ("", "-wal", "-shm", "-holders"))

    def connection(self, holder: int) -> "_Connection":
        return _Connection(self.path, holder)


class _Connection:
    for_update = ""  # A transaction that writes has the whole database.

    def __init__(self, path: Path, holder: int) -> None:
        self._path, self._holders, self._holder = path, Path(f"{path}-holders"), holder
        self._bell, self._lock = self._bell_of(holder), self._lock_of(holder)
        self._raw: sqlite3.Connection | None = None
        self._to_wake: set[int] = set()

    @contextmanager
    def transaction(self, *, writes: bool) -> Iterator["_Connection"]:
        try:
            raw = self._raw = self._raw or self._connect()
            raw.rollback()  # If the last one failed, half of that transaction is still there.
            with raw:
                if writes:
                    raw.execute("BEGIN IMMEDIATE")
                yield self
        except (sqlite3.Error, OSError) as error:
            raise StateError(f"The store {self._path} can't be used: {error}.") from error
        while self._to_wake:
            with suppress(OSError):  # It has gone.
                os.utime(self._bell_of(self._to_wake.pop()), ns=(time.time_ns(),) * 2)

    def attempt(self, statements: Sequence[Statement]) -> list[int] | None:
        try:
            with self.transaction(writes=True):
                return self.execute_all(statements)
        except StateError as error:
            if isinstance(error.__cause__, sqlite3.IntegrityError):
                return None
            raise

    def close(self) -> None:
        if self._raw:
            self._raw.close()
        if self._lock.is_locked:  # Until it's released, the files can't be a later opening's.
            self._clear_away(self._holder)
            self._lock.release(force=True)

    async def listen(self, woken: Callable[[], None]) -> None:
        token, stop = trio.lowlevel.current_trio_token(), threading.Event()

        def poll() -> None:
            seen = 0
            while not stop.wait(POLL_SECONDS):
                with suppress(OSError, trio.RunFinishedError):
                    if seen != (seen := self._bell.stat().st_mtime_ns):
                        token.run_sync_soon(woken)

        try:
            # Abandoned because only the `finally` ends it, which it notices at once.
            alone = trio.CapacityLimiter(1)
            await trio.to_thread.run_sync(poll, abandon_on_cancel=True, limiter=alone)
        finally:
            stop.set()

    def execute(self, statement: str, *parameters: object) -> list[Any]:
        assert self._raw
        return self._raw.execute(statement, parameters).fetchall()

    def execute_all(self, statements: Sequence[Statement]) -> list[int]:
        assert self._raw
        return [self._raw.execute(*each).rowcount for each in statements]

    def has_table(self, name: str) -> bool:
        return bool(self.execute("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def lock_schema(self) -> None:
        pass

    def is_alive(self, holder: int) -> bool:
        if not self._bell_of(holder).exists():
            return False
        try:
            with self._lock_of(holder):
                self._clear_away(holder)
        except filelock.Timeout:
            return True
        return False

    def wake(self, holder: int) -> None:
        self._to_wake.add(holder)

    def _bell_of(self, holder: int) -> Path:
        return self._holders / f"{holder}.bell"

    def _clear_away(self, holder: int) -> None:
        for file in (self._bell_of(holder), self._holders / str(holder)):
            with suppress(OSError):
                file.unlink()

    def _lock_of(self, holder: int) -> filelock.BaseFileLock:
        file = self._holders / str(holder)
        return filelock.FileLock(file, blocking=False, thread_local=False, mode=0o600)

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Only if it's new, as closing any descriptor would drop this process's locks on it.
        with suppress(FileExistsError):
            self._path.touch(mode=0o600, exist_ok=False)
        raw = sqlite3.connect(
            self._path, BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            raw.execute("PRAGMA schema_version")  # So that a wrong file gets no folder beside it.
            self._holders.mkdir(mode=0o700, exist_ok=True)
            # SQLite doesn't wait for another process that is setting the same mode.
            with filelock.FileLock(self._holders / "opening", BUSY_SECONDS, mode=0o600):
                raw.execute("PRAGMA journal_mode = WAL")
            for setting in ("synchronous = FULL", "foreign_keys = ON", "secure_delete = ON"):
                raw.execute(f"PRAGMA {setting}")
            self._lock.acquire(BUSY_SECONDS, blocking=True)
            self._bell.touch(mode=0o600)
            for bell in self._holders.glob("[0-9]*.bell"):
                self.is_alive(int(bell.stem))  # Which clears away the files of one that was killed.
        except BaseException:
            raw.close()
            raise
        return raw
