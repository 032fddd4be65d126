"""Between runs and a database: holding conversations, losing them, and hearing the news."""

import weakref
from collections.abc import Callable
from typing import Any, cast

import attrs
import trio

from kedi_actors.actors.lifecycle import Tie
from kedi_actors.bridge.service import Services
from kedi_actors.errors import KediError, RunLost, ScopeClosed, StateError, SubagentError
from kedi_actors.log import logger
from kedi_actors.loop.conversation import Conversation
from kedi_actors.policy.approval import ApprovalDecision
from kedi_actors.runtime.outcomes import run_of
from kedi_actors.runtime.owner import Owner
from kedi_actors.runtime.run import Place, Run
from kedi_actors.runtime.session import UNCOLLECTED_REPLIES, Answer, SessionActor
from kedi_actors.runtime.shared.asking import Asking
from kedi_actors.runtime.shared.held import Held
from kedi_actors.runtime.shared.serving import Serving
from kedi_actors.runtime.stored import Filed, StoredRuns
from kedi_actors.store import mail
from kedi_actors.store.database import Database
from kedi_actors.store.interface import Store
from kedi_actors.store.records import ConversationRecord, Origin
from kedi_actors.store.shared import SharedStore, new_holder
from kedi_actors.store.tables import Refusal, Tables
from kedi_actors.tools.call import Call, current_call
from kedi_actors.tools.workflow.salvage import key_of


class SharedRuns(StoredRuns):
    kind = Held

    def __init__(self, services: Services, database: Database, retention: float | None) -> None:
        super().__init__(services)
        self._database, self._retention, self._holder = database, retention, new_holder()
        self.holding: dict[Held, Conversation] = {}
        """Those that no other process may take."""
        self._lingering: set[Held] = set()
        """Those of them that have ended, but for a straggler."""
        self._deferring: set[Held] = set()
        self.watching: dict[str, list[Callable[[list[str]], None]]] = {}
        """By place, whom to tell of lost trees."""
        self.takers: dict[Owner, trio.CancelScope] = {}
        """How to stop each scope that recovers from taking any more."""
        self.leaving = weakref.WeakSet[Owner]()
        """The scopes that have handed over, which mustn't take their sessions back."""
        self.asking = Asking(self.store)
        self._serving = Serving(self.store, self.held)

    def store(self) -> SharedStore:
        if self._store is None:
            raise ScopeClosed("The scope has closed, and the store with it.")
        return cast(SharedStore, self._store)

    def held(self, key: str | None) -> Held | None:
        return cast(Held | None, self.filed.get(key or ""))

    async def serve_store(self, started: Callable[[Store], None]) -> None:
        store = SharedStore(self._database, self._holder, self, self._retention)
        try:
            async with trio.open_nursery() as nursery:
                self._serving.nursery = self.asking.nursery = nursery
                await store.serve(started)
        except* StateError as failed:
            raise failed.exceptions[0] from failed.exceptions[0].__cause__
        finally:
            # Some are ahead of the database, and it's the database that others will go on from.
            for held in list(self.filed.values()) if store.failure else ():
                self.let_go(cast(Held, held), StateError(str(store.failure)))

    # Saving.

    def file(self, conversation: Conversation, subagent: str, place: Place) -> Held:
        held = cast(Held, super().file(conversation, subagent, place))
        held.id = held.tree = conversation.id
        held.store, conversation.keeper = self.store, held
        return held

    async def catch_up(self, run: Run) -> None:
        held = self.held(run.conversation.id)
        if held and not held.is_running:
            record = await self.store().find(held.id)
            if record is None:
                self.let_go(held, RunLost(f"{run.run_id} has been forgotten.", run.run_id))
            elif self.load(record)[1].is_elsewhere or held.frozen:
                problem = f"{run.run_id} can't go on here while another process is using it."
                raise SubagentError(f"{problem} Attach to it, or wait for it.", run.run_id)
            else:
                check_no_session_waits(record, run.run_id)

    def started(self, run: Run, place: Place, waited_for: str | None, tie: Tie) -> None:
        assert run.job
        held = self.held(run.conversation.id) or self.file(run.conversation, run.subagent, place)
        above = held.above = self.held(run.job.above.conversation_id)
        held.tree, held.refusal = above.tree if above else held.id, None
        call, task = current_call.get(None), run.conversation.unsent_task
        if above and waited_for and isinstance(call, Call) and run.run_id not in above.origins:
            key = key_of(run.subagent, task.text if task else "", run.output)
            above.origins[run.run_id] = Origin(call.request.id, tie.name, key)
        run.job.task.mailbox.on_letter, self.holding[held] = held.touch, run.conversation
        super().started(run, place, waited_for, tie)

    def opened(self, session: SessionActor, record: ConversationRecord | None) -> Held:
        conversation, subagent = session.conversation, session.hooks.subagent
        held = self.held(conversation.id) or self.file(conversation, subagent, session.turns.place)
        held.session, session.mailbox.on_letter = session, held.touch
        self.holding[held], held.lacks_deps = conversation, False
        for each in reversed(record.uncollected()[-UNCOLLECTED_REPLIES:] if record else ()):
            outcome = run_of(each, session.start.profile, conversation).outcome
            assert outcome
            session.put_back(Answer(outcome, each.run_id))
        self.save(held)
        return held

    def ended(self, run: Run) -> None:
        held = cast(Held, run.conversation.keeper)
        if self.held(held.id) is held:
            super().ended(run)
        held.live = held.above = None
        self._serving.ended(held, run)

    async def saved(self, run: Run) -> None:
        await super().saved(run)
        held = cast(Held, run.conversation.keeper)
        if (refusal := held.refusal) and not isinstance(run.outcome, KediError):
            # It may be only the retry that was refused, of a commit that was never acknowledged.
            may_be_stored = self._store and isinstance(refusal, RunLost) and not held.session
            record = await self.store().find(held.id) if may_be_stored else None
            ending = run.run_id, run.revision, run.status
            if not (record and ending in [(r.run_id, r.revision, r.status) for r in record.runs]):
                raise type(refusal)(*refusal.args)

    def save(self, filed: Filed, *, is_progress: bool = False) -> None:
        held = cast(Held, filed)
        for each in held.chain():
            if self.held(each.id) is each and (each is held or each.is_running):
                super().save(each, is_progress=is_progress or each is not held)
        if held.deferred:
            self._deferring.add(held)
        if not (held.is_running or held.frozen):
            conversation = self.holding.get(held)
            if conversation and conversation.stragglers:
                self._lingering.add(held)
            else:
                self.holding.pop(held, None)

    def give_back(self, frozen: list[Held]) -> None:
        """Store these as they were frozen, for any process to take."""
        for held in frozen:
            assert held.frozen and held.frozen.sharing
            sharing = attrs.evolve(held.frozen.sharing, held=False)
            held.frozen = attrs.evolve(held.frozen, sharing=sharing)
            self.save(held)
            self.let_go(held, RunLost(f"{held.id} was handed over.", held.id))

    def let_go(self, held: Held, why: KediError) -> None:
        """This copy of the conversation is never written again, and whatever runs in it ends."""
        if self.held(held.id) is held:
            del self.filed[held.id]
        if conversation := self.holding.pop(held, None) or held.conversation():
            conversation.on_change = None
        held.refusal = why
        self._serving.drop(held.id)
        held.fail(why)
        if (session := held.open_session) and isinstance(why, RunLost):
            session.leave()
        elif session:
            session.begin_closing()

    # As its store's client.

    def written(self, record: ConversationRecord) -> None:
        if held := self.held(record.id):
            held.based_on = record.serial  # From now on, a missing row means that it's forgotten.

    def refused(self, key: str, refusal: Refusal) -> None:
        if not (held := self.held(key)):
            return
        if refusal.problem:
            logger.error("%s", refusal.problem)
            held.refusal = StateError(refusal.problem)
            held.fail(StateError(refusal.problem))
            return
        # All at once, so that none of the tree can begin anything on the strength of its own row.
        for each in dict.fromkeys([held, *(h for h in self.holding if h.tree == held.tree)]):
            run_id = each.live.run_id if each.live else each.id
            problem = f"{run_id} was taken over by another process. Attach to it to follow it."
            self.let_go(each, RunLost(problem, run_id))
            self.store().drop(each.id)  # A child that began meanwhile has no row to refuse it.

    def reconnected(self) -> None:
        for held in list(self.holding):
            self.save(held)

    def look(self) -> Callable[[Tables], Callable[[], None]]:
        for held in list(self._lingering):
            if not ((conversation := self.holding.get(held)) and conversation.stragglers):
                self._lingering.remove(held)
                held.touch()
        self._deferring = {held for held in self._deferring if held.deferred}
        asked, mirrors = self.asking.outstanding()
        places, has_deferred = set(self.watching), bool(self._deferring)

        def read(tables: Tables) -> Callable[[], None]:
            news = mail.read(tables, has_sent=bool(asked), has_deferred=has_deferred)
            lost = tables.lost_trees(places) if places else []
            fresh = {mirror: mirror.read(tables) for mirror in mirrors}

            def act() -> None:
                self._serving.carry_out(news.commands)
                self.asking.hear(asked, news.sent, fresh)
                self._decide(news.decisions)
                for place in {place for place, _ in lost}:
                    for tell in self.watching.get(place, ()):
                        tell([key for at, key in lost if at == place])

            return act

        return read

    def _decide(self, decisions: dict[str, Any]) -> None:
        for held in self._deferring if decisions else ():
            for key in held.deferred.keys() & decisions.keys():
                held.deferred[key].decision = ApprovalDecision(**decisions[key]["decision"])
                held.deferred[key].decided.set()


def shared_runs(owner: Owner, for_what: str) -> SharedRuns:
    if not isinstance(owner.stored, SharedRuns):
        raise StateError(f"{for_what} needs a database. Give the runtime a store=.")
    return owner.stored


def check_no_session_waits(record: ConversationRecord, run_id: str) -> None:
    """Going on from one of its turns would overwrite its waiting messages and its children."""
    left = record.unfinished
    if left and (left.letters or left.children) and record.session_key:
        raise SubagentError(
            f"{run_id} is a turn of a session that had work left when its process ended. "
            "Open that session by its key.",
            run_id,
        )
