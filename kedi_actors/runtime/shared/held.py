"""A conversation in a database: what must be committed for another process to go on with it."""

import itertools
import math
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack

import attrs
import trio

from kedi_actors.errors import KediError, StateError
from kedi_actors.loop.conversation import Conversation
from kedi_actors.policy.approval import ApprovalDecision, ApprovalRequest
from kedi_actors.policy.budgets import Account
from kedi_actors.runtime.owner import Owner
from kedi_actors.runtime.run import RunJob
from kedi_actors.runtime.session import SessionActor
from kedi_actors.runtime.stored import Filed
from kedi_actors.store.records import (
    NAMED_ANSWERS,
    ChildRecord,
    ConversationRecord,
    Deferral,
    ErrorRecord,
    Origin,
    Sharing,
    Spending,
    Unfinished,
    UsageRecord,
)
from kedi_actors.store.shared import SharedStore, has_passed

KNOWN_CHILDREN = 100
"""How many of its latest children a run can still address after a restart, besides live ones."""
STALE_SECONDS = 15
"""A commit that took this long may have been made before a pause, which may have cost the hold."""


@attrs.define(eq=False)
class Deferred:
    record: Deferral
    revision: int
    is_awaited: bool = False
    """False if it's from before a restart, and its call hasn't been made again."""
    decision: ApprovalDecision | None = None
    decided: trio.Event = attrs.Factory(trio.Event)


@attrs.define(eq=False, weakref_slot=True)
class Held(Filed):
    """See `loop.conversation.Keeper`."""

    id: str = ""
    tree: str = ""
    based_on: int = 0
    store: Callable[[], SharedStore] = attrs.field(init=False)
    above: "Held | None" = None
    """While it's live. Each change is written with those above, whose budgets it's charged to."""
    session: SessionActor | None = None
    origins: dict[str, Origin] = attrs.Factory(dict)
    deferred: dict[str, Deferred] = attrs.Factory(dict)
    frozen: ConversationRecord | None = None
    """What is written in place of its state, while it's being taken over or handed over."""
    is_leaving: bool = False
    lacks_deps: bool = False
    """Whether it's a session that was recovered with no `deps` of its own."""
    refusal: KediError | None = None
    _children_from: object = None
    _child_records: tuple[ChildRecord, ...] = ()
    """A parent is written at each step of every run below it, and these seldom change."""

    @property
    def job(self) -> RunJob | None:
        return self.live.job if self.live else None

    @property
    def open_session(self) -> SessionActor | None:
        return None if self.session is None or self.session.ended.is_set() else self.session

    @property
    def is_running(self) -> bool:
        return bool(self.live or self.open_session)

    def chain(self) -> Iterator["Held"]:
        held: Held | None = self
        while held:
            yield held
            held = held.above

    def is_behind(self, record: ConversationRecord) -> bool:
        return not (self.is_running or self.frozen) and super().is_behind(record)

    def reset(self, conversation: Conversation, record: ConversationRecord) -> None:
        assert record.sharing
        super().reset(conversation, record)
        self.tree, self.based_on = record.sharing.tree, record.serial

    def touch(self) -> None:
        if (conversation := self.conversation()) and conversation.on_change:
            conversation.on_change()

    def fail(self, error: KediError) -> None:
        if job := self.job:
            job.task.fail(error)

    # As a keeper.

    async def commit(self) -> None:
        self.touch()
        try:
            await self.store().saved([self.id])
        except StateError as error:
            self.fail(StateError(str(error)))
            raise
        if self.refusal:
            raise type(self.refusal)(*self.refusal.args)

    async def permit(self, intent: Callable[[], None] | None = None) -> None:
        if any(each.is_leaving for each in self.chain()):
            await trio.sleep_forever()
        if intent:
            intent()
        await self._prove_hold()

    async def confirm_hold(self) -> None:
        if self.store().is_in_doubt:
            await self._prove_hold()

    async def _prove_hold(self) -> None:
        began = -math.inf
        while has_passed(STALE_SECONDS, began):
            began = time.time()
            await self.commit()

    def has_deferred(self, profile: str, request: ApprovalRequest) -> bool:
        return self._earlier(profile, request) is not None

    async def decision(
        self, call_id: str, profile: str, request: ApprovalRequest
    ) -> ApprovalDecision:
        assert self.live
        earlier = self._earlier(profile, request)
        key = earlier.record.id if earlier else f"apr_{secrets.token_hex(8)}"
        record = Deferral(key, call_id, profile, attrs.asdict(request))
        waiting = self.deferred[key] = earlier or Deferred(record, self.live.revision)
        waiting.record, waiting.is_awaited = record, True
        with ExitStack() as paused:
            for each in self.chain():
                if job := each.job:
                    paused.enter_context(job.task.deadline_paused())
            await self.commit()
            await waiting.decided.wait()
        assert waiting.decision
        return waiting.decision

    def _earlier(self, profile: str, request: ApprovalRequest) -> Deferred | None:
        for each in self.deferred.values():
            asked = each.record.profile, *map(each.record.request.get, ("tool_name", "arguments"))
            if not each.is_awaited and asked == (profile, request.tool_name, request.arguments):
                return each
        return None

    # Its snapshot.

    def record(self, conversation: Conversation) -> ConversationRecord:
        if self.frozen:
            return attrs.evolve(self.frozen, serial=self.serial)
        # While a straggler is at work, no other process may go on with it.
        is_held = self.is_running or bool(conversation.stragglers)
        session = self.open_session
        key = session.key if session else None
        owed = tuple(itertools.islice(session.uncollected(), NAMED_ANSWERS)) if session else ()
        sharing = Sharing(self.tree, is_held, self.based_on, self._unfinished(), key, owed)
        return self._record(conversation, sharing)

    def _unfinished(self) -> Unfinished | None:
        if job := self.job:
            return self._of_run(job)
        self.deferred.clear()
        self._children_from = None  # It holds their runs.
        session = self.open_session
        if session and (session.mailbox or (session.children and session.children.started)):
            return Unfinished(
                letters=tuple(session.mailbox.waiting()),
                unread=(),
                children=self._children(session.children),
                spending=_spending(session.allowance) if session.allowance else None,
                is_streamed=session.start.stream is not None,
                is_due=_is_due(session),
                is_closing=session.closed,
            )
        return None

    def _of_run(self, job: RunJob) -> Unfinished:
        task, starter = job.task, job.starter
        calls = (
            {each.request.id: each.if_lost for each in job.calls.open_calls} if job.calls else {}
        )
        calls |= {each.id: "goes on" for each in job.recovered.calls} if job.recovered else {}
        is_fenced = task.attempt.fence.cause is not None
        going_on = () if is_fenced else tuple(k for k, what in calls.items() if what == "goes on")
        self.deferred = {
            key: each
            for key, each in self.deferred.items()
            if each.revision == task.revision
            and not is_fenced
            and (each.record.call_id in going_on or not each.is_awaited)
        }
        scope = starter if isinstance(starter, Owner) and not starter.waited_for else None
        sent = scope.mailbox.waiting() if scope else ()
        session, stop = self.open_session, task.stopped_by
        children = session.children if session else job.children
        return Unfinished(
            letters=tuple(task.mailbox.waiting()),
            unread=tuple(m for m in sent if m.sender and m.sender.run_id == job.run.run_id),
            children=self._children(children),
            going_on=going_on,
            harmless=tuple(key for key, what in calls.items() if what == "harmless"),
            deferrals=tuple(each.record for each in self.deferred.values()),
            spending=_spending(job.context.account),
            seconds_left=None if task.seconds_left == math.inf else task.seconds_left,
            is_wrapping_up=job.context.wrap_up_asked,
            is_streamed=job.run.stream is not None,
            is_due=bool(stop and session and _is_due(session)),
            is_closing=bool(session and session.closed),
            stop=ErrorRecord.of(stop) if stop else None,
        )

    def _children(self, owner: object) -> tuple[ChildRecord, ...]:
        if not isinstance(owner, Owner):
            return ()
        stopped = [run for run in owner.live if run.job and run.job.task.stopped_by]
        known = list(itertools.islice(reversed(owner.runs), KNOWN_CHILDREN))
        facts = known, list(owner.live), stopped, dict(owner.started), list(owner.to_observe)
        if facts != self._children_from:
            self._children_from, latest = facts, set(known)
            self._child_records = tuple(
                ChildRecord(
                    run_id,
                    self.origins.get(run_id),
                    is_recent,
                    owner.started.get(run, False),
                    run_id not in owner.to_observe,
                    run in stopped,
                )
                for run_id, run in owner.runs.items()
                if (is_recent := bool(run.job) or run in owner.started) or run_id in latest
            )
            self.origins = {c.run_id: c.origin for c in self._child_records if c.origin}
        return self._child_records


def _is_due(session: SessionActor) -> bool:
    """One with no key comes back as a run, so only a turn can wait for its children."""
    below = session.children.live if session.children and not session.key else ()
    waits = any(run.job and not run.job.task.stopped_by for run in below)
    return not session.closed and (session.owes_a_turn or waits)


def _spending(account: Account) -> Spending:
    own, subtree, starts = account.spent()
    return Spending(UsageRecord.of(own), UsageRecord.of(subtree), starts)
