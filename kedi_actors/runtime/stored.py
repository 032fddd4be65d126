"""Between runs and the store, in both directions. Trio only.

A stored conversation has at most one `Conversation` in memory, for as long as anything holds that.
So two scopes can't continue it in two ways, and a run that is resumed in a later scope still waits
for its stragglers.
"""

import abc
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

import attrs
import trio

from kedi_actors.actors.lifecycle import Tie
from kedi_actors.bridge.service import Services
from kedi_actors.errors import KediError, StateError, SubagentError
from kedi_actors.log import logger
from kedi_actors.loop.conversation import COMPLETED, WRAPPED_UP, Conversation
from kedi_actors.runtime.outcomes import place_of, record_of, run_of
from kedi_actors.runtime.profiles import ResolvedProfile
from kedi_actors.runtime.run import Place, Run
from kedi_actors.schemas import Output
from kedi_actors.store.interface import Store
from kedi_actors.store.records import (
    ConversationRecord,
    RunRecord,
    SessionRecord,
    Sharing,
)
from kedi_actors.store.writer import FileStore
from kedi_actors.transcript import Transcript


@attrs.define(eq=False, weakref_slot=True)
class Filed:
    """What a record needs besides the `Conversation`, whose `on_change` keeps this alive."""

    conversation: Callable[[], Conversation | None]
    subagent: str
    place: Place
    ended: tuple[RunRecord, ...] = ()
    live: Run | None = None
    entries_saved: int = 0
    below: set[str] = attrs.Factory(set)
    """The conversations that models have started under its last run, which no code waits for."""
    serial: int = -1
    is_elsewhere: bool = False
    """Whether another process held it when it was read."""

    def record(self, conversation: Conversation) -> ConversationRecord:
        return self._record(conversation, None)

    def _record(self, conversation: Conversation, sharing: Sharing | None) -> ConversationRecord:
        runs = (*self.ended, record_of(self.live)) if self.live else self.ended
        session = SessionRecord(*conversation.session) if conversation.session else None
        content = runs, session, conversation.unsent_task, tuple(conversation.entries)
        self.entries_saved = len(conversation.entries)
        parent, owner, listed = self.place
        return ConversationRecord(
            conversation.id,
            self.subagent,
            parent,
            owner,
            listed,
            time.time(),
            *content,
            self.serial,
            sharing,
        )

    def is_behind(self, record: ConversationRecord) -> bool:
        was_let_go = record.serial == self.serial and self.is_elsewhere and not record.is_held
        return not self.live and (record.serial > self.serial or was_let_go)

    def reset(self, conversation: Conversation, record: ConversationRecord) -> None:
        conversation.reset(record.entries)
        session = record.session
        conversation.session = (session.format, session.value) if session else None
        conversation.unsent_task = record.unsent_task
        conversation.last_completed, conversation.turns = None, 0
        self.ended = tuple(run for run in record.runs if not run.in_flight)
        for run in self.ended:
            completed = WRAPPED_UP if run.result and run.result.wrapped_up else COMPLETED
            conversation.end_run(run.run_id, run.error.type if run.error else completed)
        if record.in_flight:
            conversation.last_run, conversation.last_ending = record.runs[-1].run_id, None
        self.place, self.entries_saved = place_of(record), len(record.entries)
        self.serial, self.is_elsewhere = record.serial, record.is_held


class StoredRuns(abc.ABC):
    """It outlives each opening of the store, as a straggler may."""

    kind = Filed

    def __init__(self, services: Services) -> None:
        self._services = services
        self._store: Store | None = None
        self.filed = weakref.WeakValueDictionary[str, Filed]()
        self._taken_up = weakref.WeakKeyDictionary[Conversation, tuple[str, Transcript]]()
        """For each that began with no owner: who has it now, and what it had until then."""

    async def open(self) -> Store:
        """The caller holds a lease, and the store stays open until the last one ends."""
        return await self._services.get(Store, self._serve)

    @abc.abstractmethod
    async def serve_store(self, started: Callable[[Store], None]) -> None: ...

    async def _serve(self, started: Callable[[Store], None]) -> None:
        def opened(store: Store) -> None:
            self._store = store
            started(store)

        try:
            await self.serve_store(opened)
        finally:
            self._store = None

    def transcript(self, conversation: Conversation, owner: str | None) -> Transcript:
        """As much of it as that owner may see. Safe from any thread."""
        whole = conversation.transcript  # Read first, as a new owner is noted before it adds any.
        taken_by, before = self._taken_up.get(conversation, (owner, whole))
        return whole if taken_by == owner else before

    def _note_owner(self, conversation: Conversation, filed: Filed, owner: str | None) -> None:
        if owner is not None and filed.place.owner is None:
            self._taken_up[conversation] = owner, conversation.transcript

    # Saving.

    async def catch_up(self, run: Run) -> None:  # noqa: B027
        """Before its conversation goes on, learn what other processes have done with it."""

    def check_may_go_on(self, run: Run, place: Place) -> None:
        filed = self.filed.get(run.conversation.id)
        if not (filed and filed.conversation() is run.conversation and place.may_have(filed.place)):
            raise SubagentError(
                f"not_authorized: the conversation of {run.run_id} has been forgotten, or another "
                "owner has taken it up. Start a new task.",
                run.run_id,
            )

    def started(self, run: Run, place: Place, waited_for: str | None, tie: Tie) -> None:
        """If a model started it, `waited_for` is the nearest conversation above that code did."""
        key = run.conversation.id
        filed = self.filed.get(key) or self.file(run.conversation, run.subagent, place)
        self._note_owner(run.conversation, filed, place.owner)
        filed.place = place._replace(listed=place.listed or filed.place.listed)
        filed.live, filed.below = run, set()
        if above := self.filed.get(waited_for or ""):
            above.below.add(key)
        self.save(filed)

    def ended(self, run: Run) -> None:
        filed = self.filed[run.conversation.id]
        filed.ended, filed.live = (*filed.ended, record_of(run)), None
        self.save(filed)

    async def saved(self, run: Run) -> None:
        if self._store and (filed := self.filed.get(key := run.conversation.id)):
            await self._store.saved([key, *filed.below])

    async def flush(self) -> None:
        if self._store:
            await self._store.flush()

    async def forget(self, owner: str) -> None:
        def owned() -> list[tuple[str, Filed]]:
            return [(key, each) for key, each in self.filed.items() if each.place.owner == owner]

        def let_go() -> None:
            for key, _ in owned():
                self._drop(key)

        store = await self.open()
        if live := [filed.live for _, filed in owned() if filed.live]:
            raise StateError(
                f"The owner {owner!r} can't be forgotten while {live[0].name} is running. Cancel "
                "its runs or wait for them, and then call forget again."
            )
        let_go()
        await store.forget(owner)
        let_go()  # A lookup that was ahead of it may have brought some back.

    def file(self, conversation: Conversation, subagent: str, place: Place) -> Filed:
        filed = self.filed[conversation.id] = self.kind(weakref.ref(conversation), subagent, place)
        conversation.on_change = lambda: self.save(filed, is_progress=filed.live is not None)
        return filed

    def save(self, filed: Filed, *, is_progress: bool = False) -> None:
        conversation = filed.conversation()
        assert conversation
        if self._store is None:
            with suppress(RuntimeError):  # The Trio run is ending.
                trio.lowlevel.spawn_system_task(self._save_late, conversation)
            return
        filed.serial = max(filed.serial, 0) + 1
        snapshot = partial(filed.record, conversation)
        self._store.save(conversation.id, snapshot, is_progress=is_progress)

    async def _save_late(self, conversation: Conversation) -> None:
        """A straggler has ended after the last scope, so the store is opened once more."""
        try:
            async with self._services.lease():
                if record := await (await self.open()).find(conversation.id):
                    self.load(record)
        except KediError as error:
            logger.error("A late result in %s wasn't stored: %s", conversation.id, error)

    # Restoring.

    async def listed(self, place: Place, profiles: Mapping[str, ResolvedProfile]) -> dict[str, Run]:
        """The runs that have ended there, of profiles that its parent still has."""
        if not (place.listed and place.owner and profiles):
            return {}
        runs: dict[str, Run] = {}
        for record in await (await self.open()).listed(place.parent, place.owner):
            if profile := profiles.get(record.subagent):
                conversation, filed = self.load(record)
                runs |= {each.run_id: run_of(each, profile, conversation) for each in filed.ended}
        return runs

    async def restore(
        self,
        run_id: str,
        place: Place,
        find_profile: Callable[[str], ResolvedProfile],
        output: Output | None,
    ) -> Run:
        record = await (await self.open()).find(run_id) if isinstance(run_id, str) else None
        if record and place.may_have(place_of(record)):
            conversation, filed = self.load(record)
            for each in filed.ended:
                if each.run_id == run_id:
                    return run_of(each, find_profile(record.subagent), conversation, output)
        raise SubagentError(
            f"not_authorized: {run_id!r} is not a finished run stored for this scope's parent and "
            "owner. Open the scope as the one that started it was opened."
        )

    async def conversation(self, conversation_id: str, place: Place) -> Conversation:
        """The one with that id, which is new if none is stored."""
        record = await (await self.open()).find(conversation_id)
        if record is None:
            self._drop(conversation_id)  # It may have expired while a handle kept it in memory.
            return Conversation(conversation_id)
        check_session_owner(record.owner, place)
        return self.load(record)[0]

    def _drop(self, key: str) -> None:
        """Unless it's running, the copy in memory is never stored or gone on with again."""
        filed = self.filed.get(key)
        if filed and not filed.live and (conversation := filed.conversation()):
            del self.filed[key]
            conversation.on_change = None

    def load(self, record: ConversationRecord) -> tuple[Conversation, Filed]:
        if (had := self.filed.get(record.id)) and had.place.owner not in (None, record.owner):
            self._drop(record.id)  # It was forgotten elsewhere, and a session has its id again.
        filed = self.filed.get(record.id)
        if not (filed and (conversation := filed.conversation())):
            conversation = Conversation(record.id)
            filed = self.file(conversation, record.subagent, place_of(record))
        late = conversation.entries[filed.entries_saved :]
        if filed.is_behind(record):  # It's new here, or another process has gone on with it.
            self._note_owner(conversation, filed, record.owner)
            filed.reset(conversation, record.as_lost())
            for entry in late:
                conversation.add(entry)
        elif late:
            self.save(filed, is_progress=filed.live is not None)
        return conversation, filed


def check_session_owner(owner: str | None, place: Place) -> None:
    if owner != place.owner:
        raise SubagentError(
            "not_authorized: another owner has taken up this session's conversation. "
            "Open the session with another key."
        )


class FileRuns(StoredRuns):
    def __init__(
        self, services: Services, path: Path, retention: float | None, hidden: bool
    ) -> None:
        super().__init__(services)
        self._options = path, retention, hidden

    async def serve_store(self, started: Callable[[Store], None]) -> None:
        await FileStore(*self._options).serve(started)
