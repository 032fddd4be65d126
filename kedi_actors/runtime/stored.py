"""Between runs and the store, in both directions. Trio only.

A stored conversation has at most one `Conversation` in memory, for as long as anything holds that.
So two scopes can't continue it in two ways, and a run that is resumed in a later scope still waits
for its stragglers.
"""

import copy
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import attrs
import trio

from kedi_actors import errors
from kedi_actors.actors.mailbox import Mailbox, NoAttempt
from kedi_actors.bridge.service import Services
from kedi_actors.errors import InvalidResult, KediError, StateError, SubagentError
from kedi_actors.log import logger
from kedi_actors.loop.conversation import COMPLETED, WRAPPED_UP, Conversation
from kedi_actors.observe.hooks import Hooks
from kedi_actors.result import SubagentResult
from kedi_actors.runtime.profiles import ResolvedProfile
from kedi_actors.runtime.run import Place, Run
from kedi_actors.schemas import Output
from kedi_actors.store.records import (
    ConversationRecord,
    ErrorRecord,
    ResultRecord,
    RunRecord,
    SessionRecord,
    UsageRecord,
)
from kedi_actors.store.writer import FileStore, Store
from kedi_actors.transcript import Transcript
from kedi_actors.usage import Usage

_ERRORS: dict[str, type[KediError]] = {
    "UnobservedWork": errors.UnobservedWork,
    **{kind.__name__: kind for kind in SubagentError.__subclasses__()},
}


@attrs.define(eq=False, weakref_slot=True)
class _Filed:
    """What a record needs besides the `Conversation`, whose `on_change` keeps this alive."""

    conversation: Callable[[], Conversation | None]
    subagent: str
    place: Place
    ended: tuple[RunRecord, ...] = ()
    live: Run | None = None
    entries_saved: int = 0
    below: set[str] = attrs.Factory(set)
    """The conversations that models have started under its last run, which no code waits for."""


@attrs.define(eq=False)
class StoredRuns:
    """It outlives each opening of the store, as a straggler may."""

    _services: Services
    _path: Path
    _retention: float | None
    _store: Store | None = None
    _filed: weakref.WeakValueDictionary[str, _Filed] = attrs.Factory(weakref.WeakValueDictionary)

    async def open(self) -> Store:
        """The caller holds a lease, and the store stays open until the last one ends."""
        return await self._services.get(Store, self._serve)

    async def _serve(self, started: Callable[[Store], None]) -> None:
        def opened(store: Store) -> None:
            self._store = store
            started(store)

        try:
            await FileStore(self._path, self._retention).serve(opened)
        finally:
            self._store = None

    # Saving.

    def check_may_go_on(self, run: Run, place: Place) -> None:
        filed = self._filed.get(run.conversation.id)
        if not (filed and filed.conversation() is run.conversation and place.may_have(filed.place)):
            raise SubagentError(
                f"not_authorized: the conversation of {run.run_id} has been forgotten, or another "
                "owner has taken it up. Start a new task.",
                run.run_id,
            )

    def started(self, run: Run, place: Place, waited_for: str | None) -> None:
        """If a model started it, `waited_for` is the nearest conversation above that code did."""
        key = run.conversation.id
        filed = self._filed.get(key) or self._file(run.conversation, run.subagent, place)
        filed.place = place._replace(listed=place.listed or filed.place.listed)
        filed.live, filed.below = run, set()
        if above := self._filed.get(waited_for or ""):
            above.below.add(key)
        self._save(filed)

    def ended(self, run: Run) -> None:
        filed = self._filed[run.conversation.id]
        filed.ended, filed.live = (*filed.ended, _record_of(run)), None
        self._save(filed)

    async def saved(self, run: Run) -> None:
        if self._store and (filed := self._filed.get(key := run.conversation.id)):
            await self._store.saved([key, *filed.below])

    async def flush(self) -> None:
        if self._store:
            await self._store.flush()

    async def forget(self, owner: str) -> None:
        def owned() -> list[tuple[str, _Filed]]:
            return [(key, each) for key, each in self._filed.items() if each.place.owner == owner]

        def let_go() -> None:
            for key, filed in owned():
                if not filed.live and (conversation := filed.conversation()):
                    del self._filed[key]
                    conversation.on_change = None

        store = await self.open()
        if live := [filed.live for _, filed in owned() if filed.live]:
            raise StateError(
                f"The owner {owner!r} can't be forgotten while {live[0].name} is running. Cancel "
                "its runs or wait for them, and then call forget again."
            )
        let_go()
        await store.forget(owner)
        let_go()  # A lookup that was ahead of it may have brought some back.

    def _file(self, conversation: Conversation, subagent: str, place: Place) -> _Filed:
        filed = self._filed[conversation.id] = _Filed(weakref.ref(conversation), subagent, place)
        conversation.on_change = lambda: self._save(filed, is_progress=filed.live is not None)
        return filed

    def _save(self, filed: _Filed, *, is_progress: bool = False) -> None:
        conversation = filed.conversation()
        assert conversation
        if self._store is None:
            with suppress(RuntimeError):  # The Trio run is ending.
                trio.lowlevel.spawn_system_task(self._save_late, conversation)
            return
        runs = (*filed.ended, _record_of(filed.live)) if filed.live else filed.ended
        session = SessionRecord(*conversation.session) if conversation.session else None
        content = runs, session, conversation.unsent_task, tuple(conversation.entries)
        parent, owner, listed = filed.place
        record = ConversationRecord(
            conversation.id, filed.subagent, parent, owner, listed, time.time(), *content
        )
        filed.entries_saved = len(record.entries)
        self._store.save(record, is_progress=is_progress)

    async def _save_late(self, conversation: Conversation) -> None:
        """A straggler has ended after the last scope, so the store is opened once more."""
        try:
            async with self._services.lease():
                if record := await (await self.open()).find(conversation.id):
                    self._load(record)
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
                conversation, filed = self._load(record)
                runs |= {each.run_id: _run_of(each, profile, conversation) for each in filed.ended}
        return runs

    async def restore(
        self,
        run_id: str,
        place: Place,
        find_profile: Callable[[str], ResolvedProfile],
        output: Output | None,
    ) -> Run:
        record = await (await self.open()).find(run_id) if isinstance(run_id, str) else None
        if record and place.may_have(_place_of(record)):
            conversation, filed = self._load(record)
            for each in filed.ended:
                if each.run_id == run_id:
                    return _run_of(each, find_profile(record.subagent), conversation, output)
        raise SubagentError(
            f"not_authorized: {run_id!r} is not a finished run stored for this scope's parent and "
            "owner. Open the scope as the one that started it was opened."
        )

    async def conversation(self, conversation_id: str, place: Place) -> Conversation:
        """The one with that id, which is new if none is stored."""
        record = await (await self.open()).find(conversation_id)
        if record and _place_of(record) == place:
            return self._load(record)[0]
        return Conversation(conversation_id)

    def _load(self, record: ConversationRecord) -> tuple[Conversation, _Filed]:
        filed = self._filed.get(record.id)
        if not (filed and (conversation := filed.conversation())):
            conversation = Conversation(record.id)
            filed = self._file(conversation, record.subagent, _place_of(record))
        late = conversation.entries[filed.entries_saved :]
        is_ahead = len(record.runs) > len(filed.ended) or len(record.entries) > filed.entries_saved
        if is_ahead and not filed.live:  # It's new here, or another process has gone on with it.
            record = record.as_lost()
            conversation.reset([*record.entries, *late])
            session = record.session
            conversation.session = (session.format, session.value) if session else None
            conversation.unsent_task = record.unsent_task
            for run in record.runs[len(filed.ended) :]:
                completed = WRAPPED_UP if run.result and run.result.wrapped_up else COMPLETED
                conversation.end_run(run.run_id, run.error.type if run.error else completed)
            filed.place, filed.ended = _place_of(record), record.runs
            filed.entries_saved = len(record.entries)
        if late:
            self._save(filed)
        return conversation, filed


def _place_of(record: ConversationRecord) -> Place:
    return Place(record.parent, record.owner, record.listed)


def _record_of(run: Run) -> RunRecord:
    outcome, result, error = run.outcome, None, None
    if isinstance(outcome, SubagentResult):
        value = copy.deepcopy(outcome.final_result)  # Its caller may change theirs.
        result = ResultRecord(outcome.task_summary, value, bool(run.output), outcome.wrapped_up)
    elif outcome:
        error = ErrorRecord(type(outcome).__name__, str(outcome))
    schema, usual = (output and output.schema for output in (run.output, run.profile.output))
    return RunRecord(
        run.run_id,
        run.status,
        run.revision,
        UsageRecord(*attrs.astuple(run.usage)),
        result,
        error,
        entries_before=run.began_at,
        entries_after=len(run.conversation.entries),
        schema=schema,
        typed_by_profile=schema == usual,
    )


def _run_of(
    record: RunRecord,
    profile: ResolvedProfile,
    conversation: Conversation,
    asked: Output | None = None,
) -> Run:
    output = asked or (profile.output if record.typed_by_profile else None)
    run = Run(record.run_id, profile, conversation, output, record.entries_before)
    run.stored_schema = record.schema
    run.last_revision, run.last_usage = record.revision, Usage(*attrs.astuple(record.usage))
    transcript = Transcript(conversation.entries[: record.entries_after])
    if result := record.result:
        value = copy.deepcopy(result.final_result)
        said = result.task_summary, value, _output(run, result, value, asked), run.usage
        run.outcome = SubagentResult(run.run_id, run.subagent, *said, result.wrapped_up, transcript)
    elif error := record.error:
        kind = _ERRORS.get(error.type, errors.SubagentFailed)
        run_id = [run.run_id] if issubclass(kind, SubagentError) else []
        run.outcome = kind(error.message, *run_id)
        run.outcome.transcript = transcript
    hooks = Hooks(run.run_id, None, profile.backend.name, run.subagent)
    (mailbox := Mailbox(hooks, NoAttempt(record.revision))).close()
    run.reference = mailbox.reference()
    return run


def _output(run: Run, result: ResultRecord, value: object, asked: Output | None) -> object:
    if not result.structured and not asked:
        return result.task_summary
    if not asked:
        # It stays JSON if the profile's type has changed, or a validator has changed its mind.
        with suppress(Exception):
            return run.output.load(value) if run.output else value
        return value
    try:
        if not result.structured:
            raise ValueError("it answered in text")
        return asked.load(value)
    except Exception as error:
        raise InvalidResult(
            f"The stored result of {run.name} doesn't fit that output_type: {error}\n"
            "Restore it with no output_type to get it as it was stored.",
            run.run_id,
        ) from error
