"""The folder beside the state file, where each idle conversation has a file of its own.

    conversations/ID.json    A state file with that one conversation.
    runs/RUN                 For each of its later runs, the ID.
    owners/OWNER/LIST-ID     Empty. LIST stands for the parent that it's listed to, if any.
    version-1.json           The state file as it was before it was migrated.

Each name in capitals is a hash, so no text ever becomes a path. `runs` and `owners` only say where
to look: the record itself is always checked. So a crash that leaves them stale does no harm.
"""

import json
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from kedi_actors.errors import StateError
from kedi_actors.store import disk, records
from kedi_actors.store.records import ConversationRecord, Encoded, hash_of


class Archive:
    def __init__(self, state_path: Path) -> None:
        self._folder = folder = Path(f"{state_path}.d")
        self._conversations, self._runs = folder / "conversations", folder / "runs"
        self._owners, self._temporary = folder / "owners", folder / "tmp"
        self._backup, self._swept = folder / "version-1.json", folder / "swept"

    def all(self) -> Iterator[ConversationRecord]:
        return self._read(name.removesuffix(".json") for name in _names(self._conversations))

    def listed(self, parent: str | None, owner: str) -> Iterator[ConversationRecord]:
        prefix = f"{hash_of([parent, True])}-"
        names = _names(self._owners / hash_of(owner))
        return self._read(name.removeprefix(prefix) for name in names if name.startswith(prefix))

    def near(self, run_id: str) -> Iterator[ConversationRecord]:
        """Those that may have this run."""
        names = [hash_of(run_id)]
        with suppress(FileNotFoundError):
            names.append(Path((self._runs / names[0]).read_text(errors="replace")).name)
        return self._read(names)

    def add(self, conversations: Collection[Encoded]) -> None:
        """Return once they are on disk, in the place of any earlier copies."""
        folders = {self._folder.parent, self._folder, self._owners}
        moves: dict[Path, Path] = {}

        def stage(path: Path, content: bytes) -> None:
            disk.create(temporary := self._temporary / str(len(moves)), content)
            moves[temporary] = path
            # A sweep goes by this time, so that it needn't read each file.
            os.utime(temporary, (record.changed, record.changed))

        try:
            self._make(self._conversations, self._runs, self._owners, self._temporary)
            for each in conversations:
                record, name = each.record, hash_of(each.record.id)
                for pointer in self._pointers(record):
                    if not pointer.exists():
                        stage(pointer, name.encode())
                stage(self._path(name), records.document([each.line]))
                if marker := self._marker(record):
                    marker.parent.mkdir(mode=0o700, exist_ok=True)
                    marker.touch(mode=0o600)
                    folders.add(marker.parent)
            # Markers come first, so that `forget` finds every file of an owner.
            disk.sync([*moves, *folders])
            for temporary, path in moves.items():
                temporary.replace(path)
            disk.sync({path.parent for path in moves.values()})
        finally:
            self.tidy()

    def back_up(self, version_1: bytes) -> None:
        self._make(self._temporary)
        disk.replace(self._backup, version_1, self._temporary / "backup")

    def tidy(self) -> None:
        """Remove what a write that failed or was killed has left."""
        shutil.rmtree(self._temporary, ignore_errors=True)

    def forget(self, owner: str, ids: Iterable[str]) -> None:
        """Delete this owner's conversations, and any copies of `ids` from before it had them."""
        markers = self._owners / hash_of(owner)
        names = {name.partition("-")[2] for name in _names(markers)} | set(map(hash_of, ids))
        self._delete(names, lambda key: key == owner)
        with suppress(FileNotFoundError):
            shutil.rmtree(markers)

    def expire(self, before: float, ids: Iterable[str], spared: Iterable[str]) -> None:
        """Delete `ids`, and all but `spared` that last changed `before` that time."""
        names, kept = set(map(hash_of, ids)), set(map(hash_of, spared))
        for file_name in _names(self._conversations):
            name = file_name.removesuffix(".json")
            if name not in kept and self._path(name).stat().st_mtime < before:
                with suppress(StateError):  # One that is damaged is left for its user to mend.
                    names |= {name for each in self._read([name]) if each.changed < before}
        if names:
            self._delete(names, lambda key: False)
        if self._folder.exists():
            self._swept.touch(mode=0o600)

    def last_swept(self) -> float:
        return self._swept.stat().st_mtime if self._swept.exists() else 0

    def _delete(self, names: set[str], is_owner: Callable[[str | None], bool]) -> None:
        if self._backup.exists():
            old = json.loads(self._backup.read_bytes())["conversations"]
            kept = [c for c in old if not (hash_of(c["id"]) in names or is_owner(c["owner"]))]
            if len(kept) < len(old):
                self.back_up(records.document((json.dumps(c).encode() for c in kept), version=1))
        for name in names:
            found = []
            with suppress(StateError):  # One that is damaged is deleted all the same.
                found = list(self._read([name]))
            self._path(name).unlink(missing_ok=True)
            for record in found:
                for pointer in self._pointers(record):
                    pointer.unlink(missing_ok=True)
                if marker := self._marker(record):
                    marker.unlink(missing_ok=True)
                    with suppress(OSError):  # Its owner has others.
                        marker.parent.rmdir()
        disk.sync([self._conversations] if self._conversations.exists() else [])

    def _read(self, names: Iterable[str]) -> Iterator[ConversationRecord]:
        for name in names:
            if contents := disk.read(self._path(name)):
                yield from contents.conversations

    def _make(self, *folders: Path) -> None:
        for folder in (self._folder, *folders):
            folder.mkdir(mode=0o700, exist_ok=True)

    def _path(self, name: str) -> Path:
        return self._conversations / f"{name}.json"

    def _pointers(self, record: ConversationRecord) -> list[Path]:
        return [self._runs / hash_of(run.run_id) for run in record.runs if run.run_id != record.id]

    def _marker(self, record: ConversationRecord) -> Path | None:
        name = f"{hash_of([record.parent, record.listed])}-{hash_of(record.id)}"
        return None if record.owner is None else self._owners / hash_of(record.owner) / name


def _names(folder: Path) -> list[str]:
    try:
        return [path.name for path in folder.iterdir() if not path.name.startswith(".")]
    except FileNotFoundError:
        return []
