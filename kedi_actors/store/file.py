"""The state file on disk: locked while it's open, and only ever replaced whole."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import attrs
import filelock

from kedi_actors.errors import StateError, describe
from kedi_actors.log import logger
from kedi_actors.store import records
from kedi_actors.store.records import ConversationRecord, ErrorRecord, ResumeRecord, RunRecord

MAX_RUNS = 10_000
MAX_BYTES = 32 * 1024 * 1024
MAX_RESUMABLE_BYTES = MAX_BYTES // 4
"""A larger conversation is stored without its history, which would push all the others out."""


@attrs.frozen
class Change:
    """One run has started or ended."""

    conversation: ConversationRecord
    """With that run alone. Its turns count only if the run has completed."""
    resume: Callable[[], ResumeRecord | None]
    """Called only if the run has completed, and not on Trio's thread."""


@attrs.frozen
class _Entry:
    conversation: ConversationRecord
    line: bytes


def read(path: Path) -> tuple[ConversationRecord, ...]:
    """Needs no lock, since a reader sees either the old file or the new one."""
    try:
        return records.decode(path.read_bytes(), str(path))
    except OSError as error:
        raise StateError(f"{path} can't be read: {error.strerror}.") from error


class StateFile:
    """One thread at a time may call its methods. Any thread may call `conversations`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = filelock.FileLock(
            f"{path}.lock", blocking=False, thread_local=False, mode=0o600
        )
        self._entries: dict[str, _Entry] = {}

    def conversations(self) -> list[ConversationRecord]:
        return [entry.conversation for entry in self._entries.values()]

    def open(self) -> None:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock.acquire()
            stored = read(self._path) if self._path.exists() else ()
        except filelock.Timeout:
            raise StateError(
                f"{self._path} is in use by another runtime. Give each its own file, or wait until "
                "the other's scopes have closed."
            ) from None
        except OSError as error:
            raise StateError(f"{self._path} can't be opened: {error.strerror}.") from error
        for conversation in stored:
            # The lock was free, so whoever was running these is gone.
            runs = tuple(_lost(run) if run.in_flight else run for run in conversation.runs)
            self._entries[conversation.id] = _entry(attrs.evolve(conversation, runs=runs))

    def close(self) -> None:
        self._lock.release()

    def apply(self, changes: Iterable[Change]) -> dict[str, StateError]:
        """Write all changes at once, or raise and write none.

        A run whose state isn't JSON is left out, and its error is returned under its id.
        """
        entries, changed, refused = dict(self._entries), set(), {}
        for change in changes:
            key, run_id = change.conversation.id, change.conversation.runs[0].run_id
            try:
                entry = _slimmed(_entry(_merged(entries.get(key), change)))
            except Exception as error:
                refused[run_id] = StateError(
                    f"{run_id} can't be stored in {self._path}, because its adapter's state isn't "
                    f"JSON: {describe(error)}. Keep such values out of its history."
                )
                continue
            entries.pop(key, None)
            entries[key] = entry
            changed.add(key)
        if changed:
            _expire(entries, changed)
            self._replace(records.document(entry.line for entry in entries.values()))
            self._entries = entries
        return refused

    def _replace(self, content: bytes) -> None:
        # Under the lock one name will do, so killed writers can't leave a trail of files.
        temporary = Path(f"{self._path}.tmp")
        try:
            temporary.unlink(missing_ok=True)
            with open(temporary, "xb", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(self._path)
            _sync(self._path.parent)
        except OSError as error:
            with suppress(OSError):
                temporary.unlink()
            raise StateError(
                f"{self._path} can't be written: {error.strerror}. It still holds what it did. "
                "Make room for it, or choose another path."
            ) from error


def _sync(folder: Path) -> None:
    if os.name == "posix":  # Elsewhere a folder can't be opened.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _entry(conversation: ConversationRecord) -> _Entry:
    return _Entry(conversation, records.encode(conversation))


def _slimmed(entry: _Entry) -> _Entry:
    conversation = entry.conversation
    if len(entry.line) <= MAX_RESUMABLE_BYTES or conversation.resume is None:
        return entry
    logger.warning("The history of %s is too long to store. A recap is kept.", conversation.id)
    return _entry(attrs.evolve(conversation, resume=None))


def _lost(run: RunRecord) -> RunRecord:
    message = f"{run.run_id} was still running when its process ended. Start the task again."
    return attrs.evolve(run, status="failed", error=ErrorRecord("RunLost", message))


def _merged(entry: _Entry | None, change: Change) -> ConversationRecord:
    new = change.conversation
    (run,), old = new.runs, entry.conversation if entry else new
    run = attrs.evolve(run, result=run.result and records.copy_of(run.result))
    runs = tuple(({each.run_id: each for each in old.runs} | {run.run_id: run}).values())
    if run.status == "completed":
        return attrs.evolve(new, runs=runs, resume=change.resume())
    return attrs.evolve(new, runs=runs, turns=old.turns, resume=old.resume)


def _expire(entries: dict[str, _Entry], changed: set[str]) -> None:
    """Drop the conversations that have been idle longest, but none that is being written or run."""
    runs = sum(len(entry.conversation.runs) for entry in entries.values())
    size = sum(len(entry.line) for entry in entries.values())
    for key, entry in list(entries.items()):
        if runs <= MAX_RUNS and size <= MAX_BYTES:
            return
        if key not in changed and not any(run.in_flight for run in entry.conversation.runs):
            del entries[key]
            runs, size = runs - len(entry.conversation.runs), size - len(entry.line)
