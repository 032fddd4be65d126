"""The actor that makes a `Store` of a state file.

Saving only notes a conversation's latest state. One write at a time, in a thread, takes all that
has been noted since the last one began, so the busier the runtime, the more each write carries.
"""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

import attrs
import trio

from kedi_actors.errors import StateError
from kedi_actors.log import logger
from kedi_actors.store.file import StateFile
from kedi_actors.store.interface import LINGER_SECONDS, Snapshot, Store
from kedi_actors.store.records import ConversationRecord

T = TypeVar("T")

PROGRESS_SECONDS = 1.0
"""How long a write lingers if all that it has is the progress of runs in flight."""


@attrs.define
class _Batch:
    records: dict[str, ConversationRecord] = attrs.Factory(dict)
    gathering: trio.CancelScope = attrs.Factory(trio.CancelScope)
    written: trio.Event = attrs.Factory(trio.Event)
    error: StateError | None = None

    def write_within(self, seconds: float) -> None:
        self.gathering.deadline = min(self.gathering.deadline, trio.current_time() + seconds)

    async def wait(self) -> None:
        self.gathering.cancel()
        await self.written.wait()
        if self.error:
            raise StateError(str(self.error)) from self.error.__cause__


class FileStore:
    def __init__(self, path: Path, retention: float | None = None, hidden: bool = False) -> None:
        self._file = StateFile(path, retention, hidden)
        self._using_file = trio.StrictFIFOLock()
        self._next, self._writing = _Batch(), _Batch()
        self._refused: dict[str, str] = {}

    def save(self, key: str, snapshot: Snapshot, *, is_progress: bool = False) -> None:
        self._next.records[key] = snapshot()
        self._next.write_within(PROGRESS_SECONDS if is_progress else LINGER_SECONDS)

    async def saved(self, ids: Collection[str]) -> None:
        for batch in (self._next, self._writing):
            if any(key in batch.records for key in ids):
                await batch.wait()
                break
        for key in ids:
            if problem := self._refused.get(key):
                raise StateError(problem)

    async def flush(self) -> None:
        for batch in (self._next, self._writing):
            if batch.records:
                return await batch.wait()
        return None

    async def listed(self, parent: str | None, owner: str) -> list[ConversationRecord]:
        found = await self._look_up(lambda: self._file.listed(parent, owner))
        listed = (each for each in found if each.is_listed_to(parent, owner))
        return sorted(listed, key=lambda each: each.changed)

    async def find(self, run_id: str) -> ConversationRecord | None:
        found = await self._look_up(lambda: self._file.find(run_id))
        return next((each for each in found if each.has_run(run_id)), None)

    async def forget(self, owner: str) -> None:
        async with self._using_file:
            unwritten = [key for key, each in self._next.records.items() if each.owner == owner]
            await _in_thread(lambda: self._file.forget(owner, unwritten))
            for key in unwritten:
                del self._next.records[key]

    async def serve(self, started: Callable[[Store], None]) -> None:
        """Hold the file, and write to it, until cancelled."""
        try:
            await _in_thread(self._file.open)
            started(self)
            while True:
                self._next.write_within(self._file.sweep_seconds)
                with self._next.gathering:
                    await trio.sleep_forever()
                await self._write()
        finally:
            while self._next.records and not self._writing.error:
                await self._write()
            self._file.close()
            self._next.error = StateError("The state file was closed before this was stored.")
            self._next.written.set()

    async def _look_up(
        self, read: Callable[[], list[ConversationRecord]]
    ) -> Collection[ConversationRecord]:
        async with self._using_file:
            written = {each.id: each for each in await _in_thread(read)}
            return (written | self._next.records).values()

    async def _write(self) -> None:
        # Shielded so that what was saved just before the file closes is still written.
        with trio.CancelScope(shield=True):
            async with self._using_file:
                self._writing, self._next = self._next, _Batch()
                await self._apply(self._writing)

    async def _apply(self, batch: _Batch) -> None:
        try:
            refused = await _in_thread(lambda: self._file.apply(batch.records.values()))
        except StateError as error:
            batch.error = error
            logger.error("%s", error)
            # They go with the next write, which waits for a reason rather than spin on a full disk.
            self._next.records = batch.records | self._next.records
        else:
            for key in batch.records:
                if key not in refused:
                    self._refused.pop(key, None)
                elif key not in self._refused:
                    logger.error("%s", self._refused.setdefault(key, refused[key]))
        batch.records = {}
        batch.written.set()


async def _in_thread(fn: Callable[[], T]) -> T:
    # With its own limiter, so that the application's threads can't keep a result off the disk.
    return await trio.to_thread.run_sync(fn, limiter=trio.CapacityLimiter(1))
