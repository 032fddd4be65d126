"""Reading a file of conversations, and writing files that a crash can't leave half written."""

import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import attrs

from kedi_actors.errors import StateError
from kedi_actors.store import records, version_1
from kedi_actors.store.records import ConversationRecord
from kedi_actors.transcript import codec

SYNCING_THREADS = 16

_REMEDY = "It was left as it is. Restore it, or move it away to go on without what it holds."


@attrs.frozen
class Contents:
    conversations: list[ConversationRecord]
    version_1: bytes | None = None
    """The file as it is, if they had to be migrated."""


def read(path: Path) -> Contents | None:
    """None if there is no such file. Needs no lock, since a file is only ever replaced whole."""
    try:
        content, written = path.read_bytes(), path.stat().st_mtime
        data = codec.parse(content)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise StateError(f"{path} can't be read: {error.strerror}.") from error
    except ValueError as error:
        raise StateError(f"{path} is not valid JSON: {error}. {_REMEDY}") from None
    if not isinstance(data, dict) or data.get("format") != records.FORMAT:
        raise StateError(f"{path} is not a kedi-actors state file. Choose another path.")
    if type(version := data.get("version")) is not int or version not in (1, records.VERSION):
        raise StateError(
            f"{path} has format version {version!r}, and this release reads versions up to "
            f"{records.VERSION}. Open it with the release that wrote it, or a later one."
        )
    try:
        if version == 1:
            found = version_1.migrated(codec.structure(data, version_1.Document), written)
        else:
            found = list(codec.structure(data, records.Document).conversations)
    except ValueError as error:
        raise StateError(f"{path} has a malformed record: {error}. {_REMEDY}") from None
    for ids in ([each.id for each in found], [run.run_id for each in found for run in each.runs]):
        if len(set(ids)) < len(ids):
            raise StateError(f"{path} has two records with the same id. {_REMEDY}")
    return Contents(found, content if version == 1 else None)


def create(path: Path, content: bytes) -> None:
    """A new file that only its owner can read. It still has to be synced."""
    path.unlink(missing_ok=True)
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)


def replace(path: Path, content: bytes, temporary: Path) -> None:
    try:
        create(temporary, content)
        _sync(temporary)
        temporary.replace(path)
        _sync(path.parent)
    except OSError:
        with suppress(OSError):
            temporary.unlink()
        raise


def sync(paths: Iterable[Path]) -> None:
    """Side by side, so that the file system commits them together: about eight times as fast."""
    waiting, failures = list(paths), []

    def work(share: list[Path]) -> None:
        try:
            for path in share:
                _sync(path)
        except OSError as error:
            failures.append(error)

    # An executor would refuse work once the main thread has ended, though a runtime may go on.
    count = min(len(waiting), SYNCING_THREADS)
    threads = [threading.Thread(target=work, args=[waiting[n::count]]) for n in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if failures:
        raise failures[0]


def _sync(path: Path) -> None:
    # Windows can't open a folder, and syncs only a file that is open for writing.
    if os.name == "posix" or path.is_file():
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
