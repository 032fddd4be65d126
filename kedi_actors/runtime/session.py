"""A session: a root that waits on its mailbox after each answer.

    session               mailbox: input from its owner and its children
    └── nursery
        ├── turn          a run like any other, to which the mailbox is handed on
        └── child ...     started by a turn, which its background children outlive

So each turn has its own limits, deadline, result and process, and an idle session holds none.
"""

import collections
import hashlib
import math
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import attrs
import trio

from kedi_actors import text
from kedi_actors.actors.lifecycle import State, Tie
from kedi_actors.actors.mailbox import Mailbox, Receipt, Reference
from kedi_actors.actors.task import Task
from kedi_actors.bridge.ledger import Work
from kedi_actors.errors import (
    BudgetExceeded,
    KediError,
    RunLost,
    ScopeClosed,
    SubagentCancelled,
    SubagentError,
)
from kedi_actors.log import logger
from kedi_actors.loop.conversation import Conversation
from kedi_actors.loop.stream import Deltas
from kedi_actors.observe.hooks import Hooks
from kedi_actors.policy.budgets import Account
from kedi_actors.result import SubagentResult
from kedi_actors.runtime.commits import commit_if_quick, once_kept
from kedi_actors.runtime.owner import Owner, Start
from kedi_actors.runtime.profiles import ResolvedProfile, RunConfig
from kedi_actors.runtime.run import Inheritance, Run, RunJob, current_caller, new_run_id, reader_of
from kedi_actors.tools import fates
from kedi_actors.transcript import Content, Input, Notice, Transcript
from kedi_actors.usage import Usage

T = TypeVar("T")

UNCOLLECTED_REPLIES = 1000


class Answer(NamedTuple):
    outcome: SubagentResult | KediError
    run_id: str | None
    """None if its turn couldn't begin."""


class Session:
    """A conversation with any number of turns. It closes with the scope that opened it."""

    __slots__ = ("_actor",)

    def __init__(self, actor: "SessionActor") -> None:
        self._actor = actor

    def __eq__(self, other: object) -> bool:
        return type(other) is Session and other._actor is self._actor

    def __hash__(self) -> int:
        return hash(self._actor)

    def __repr__(self) -> str:
        return f"<Session {self.key!r} of {self._actor.hooks.subagent!r}, {self.status}>"

    @property
    def key(self) -> str | None:
        return self._actor.key

    @property
    def run_id(self) -> str:
        """What events call it. Each turn is a run below it."""
        return self._actor.hooks.run_id

    @property
    def status(self) -> str:
        """It's "idle" between turns, "running" during one, and in the end "closed"."""
        actor = self._actor
        return "closed" if actor.closed else "running" if actor.is_busy else "idle"

    @property
    def transcript(self) -> Transcript:
        return self._actor.turns.transcript(self._actor.conversation)

    @property
    def usage(self) -> Usage:
        """What its turns and their descendants have used since it was opened."""
        return self._actor.account.usage

    async def send(
        self, message: Content, *, interrupt: bool = False, keep_children: bool = False
    ) -> Receipt:
        """Begin a turn. During one, steer it, or with `interrupt` redirect it, as for a task."""
        return await self._call(self._actor.send, message, interrupt, keep_children)

    async def reply(self) -> SubagentResult:
        """Wait for the next answer that hasn't been collected, or raise that turn's failure.

        A turn that `stop` ends has no answer. Only those already waiting get `SubagentCancelled`.
        """
        actor, host = self._actor, self._actor.turns.host
        outcome, _ = await host.call(actor.next_reply, undo=actor.put_back)
        if isinstance(outcome, KediError):
            raise outcome.with_traceback(None)
        return outcome

    async def stop(self) -> bool:
        """End the current turn, keeping all that it finished. Returns whether there was one.

        Background children go on. Input that wasn't delivered waits for the next turn.
        """
        return await self._call(self._actor.stop)

    def stream(self, *, until_idle: bool = False) -> Deltas:
        """With `async for`, the text of its replies as it's generated, until it closes.

        With `until_idle`, the loop ends once all text has been read and no turn is running or due.
        """
        actor = self._actor
        reader = reader_of(actor.start.stream, actor.turns.host)
        if until_idle:
            reader.expects_more = lambda: actor.is_busy
        return reader

    async def close(self) -> None:
        """Stop its turn and its children. With stored state, it can come back by its key."""
        if not self._actor.ended.is_set():
            await self._call(self._actor.close)

    def _call(self, fn: Callable[..., Awaitable[T]], *args: object) -> Awaitable[T]:
        return self._actor.turns.host.call(fn, *args)


async def open_session(scope: Owner, start: Start, key: str | None) -> Session:
    await scope.prepare(start)  # Whatever would refuse its first turn is raised now.
    sessions, name = start.profile.state.sessions, _name(scope, start, key)
    while True:
        conversation = Conversation(new_run_id())
        if key and scope.stored and name not in sessions:
            wanted = conversation_id(scope, start, key)
            conversation = await scope.stored.conversation(wanted, scope.place)
        if (actor := sessions.get(name)) is None:
            break
        if not actor.closed:
            return Session(actor)
        await actor.ended.wait()
    scope.check_open()
    return Session(SessionActor.open(scope, start, key, conversation))


def conversation_id(scope: Owner, start: Start, key: str) -> str:
    """A stored conversation is found by its first run, so that run's id comes from the key."""
    named = text.json_line([scope.place.owner, start.profile.profile.name, key])
    return f"run_{hashlib.sha256(named.encode()).hexdigest()[:32]}"


def _name(scope: Owner, start: Start, key: Hashable) -> Hashable:
    return scope.host, scope.inheritance.key, start.profile, key


@attrs.define(eq=False, kw_only=True)
class _Turns(Owner):
    """The owner of one session's turns."""

    session: "SessionActor" = attrs.field(init=False)

    def place_run(self, start: Start) -> tuple[str, Conversation]:
        conversation = self.session.conversation
        if conversation.has_live_run:
            raise SubagentError(
                f"No turn can begin while {conversation.last_run} goes on from an earlier one. "
                "Wait for that run, and send another message.",
                conversation.last_run,
            )
        return new_run_id() if conversation.last_run else conversation.id, conversation

    def new_account(self, run_id: str, profile: ResolvedProfile, config: RunConfig) -> Account:
        session = self.session
        if session.allowance is None:
            session.allowance = super().new_account(run_id, profile, config)
        session.allowance.run_id = run_id
        return session.allowance

    def launched(self, job: RunJob) -> None:
        self.session.turn_began(job)

    def owner_below(self, job: RunJob) -> Owner:
        return self.owner_of_children(job.below())

    def owner_of_children(self, inheritance: Inheritance) -> Owner:
        session, profile = self.session, self.session.start.profile
        session.children = session.children or Owner(
            host=self.host,
            nursery=self.nursery,
            mailbox=session.mailbox,
            inheritance=inheritance,
            profile=profile.profile.name,
            profiles=profile.children,
            fail_closed=False,
            stored=self.stored,
            waited_for=session.conversation.id,
        )
        session.children.inheritance = attrs.evolve(inheritance, task=session)
        return session.children


@attrs.define(eq=False)
class SessionActor:
    """It is the `Parent` of its children's tasks, and lends them to each turn."""

    key: str | None
    start: Start
    conversation: Conversation
    hooks: Hooks
    account: Account
    turns: _Turns
    mailbox: Mailbox = attrs.field(init=False)
    _reference: Reference = attrs.field(init=False)
    children: Owner | None = None
    allowance: Account | None = None
    """What the turns since its owner's last input have used."""
    begin_children: Callable[[trio.Nursery], None] | None = None
    """If it has been recovered, starts those that another process was running."""
    closed: bool = False
    ended: trio.Event = attrs.Factory(trio.Event)
    _tasks: dict[Task, Tie] = attrs.Factory(dict)
    _turn: RunJob | None = None
    _starting: trio.CancelScope | None = None
    _last_revision: int = -1
    _seen: int = 0
    """How many letters had been admitted when the last turn began or was stopped."""
    _owner_spoke: bool = False
    _is_spent: bool = False
    """Whether the last turn passed a limit. Then news would only fail another, so it waits."""
    _stopped: Run | None = None
    _stop: KediError | None = None
    _has_left: bool = False
    _replies: collections.deque[Answer] = attrs.Factory(
        lambda: collections.deque(maxlen=UNCOLLECTED_REPLIES)
    )
    _changed: trio.Event = attrs.Factory(trio.Event)

    @classmethod
    def open(
        cls, scope: Owner, start: Start, key: str | None, conversation: Conversation
    ) -> "SessionActor":
        above, profile = scope.inheritance, start.profile
        hooks = Hooks(new_run_id(), above.run_id, profile.backend.name, profile.profile.name)
        account = Account(hooks.run_id, hooks.subagent, above.account, math.inf, None, None)
        turns = _Turns(
            host=scope.host,
            nursery=scope.nursery,
            mailbox=scope.mailbox,
            inheritance=attrs.evolve(above, run_id=hooks.run_id, account=account),
            profile=None,
            profiles=scope.profiles,
            fail_closed=False,
            fence=scope.fence,
            stored=scope.stored,
            queue=scope.queue,
        )
        self = turns.session = cls(key, start, conversation, hooks, account, turns)
        self.mailbox = Mailbox(hooks, self, profile.backend.capabilities)
        self._reference, conversation.has_open_session = self.mailbox.reference(), True
        scope.sessions.add(self.begin_closing)
        profile.state.sessions[_name(scope, start, key or self)] = self
        hooks.state("started")
        scope.nursery.start_soon(self._serve, scope, name=hooks.run_id)
        return self

    @property
    def revision(self) -> int:
        """It rises with each turn too, so that streamed text is in order across them."""
        return self._turn.task.revision if self._turn else self._last_revision + 1

    @property
    def is_busy(self) -> bool:
        return bool(self._turn or self._starting) or self._is_due()

    # What its handle asks for.

    async def send(self, message: Content, interrupt: bool, keep_children: bool) -> Receipt:
        await trio.lowlevel.checkpoint_if_cancelled()
        receipt = self.admit(message, interrupt, keep_children)
        return await once_kept(receipt, self.conversation)

    def admit(self, message: object, interrupt: bool, keep_children: bool) -> Receipt:
        caller, turn = current_caller.get(), self._turn
        behind = caller.fence if caller else None
        if interrupt and not (turn and turn.task.state in (State.WORKING, State.REDIRECTING)):
            interrupt = keep_children = False  # There is nothing to redirect, so it begins a turn.
        receipt = self._reference.send(
            message, behind, interrupt=interrupt, keep_children=keep_children
        )
        self._owner_spoke |= not receipt.reason
        if receipt.reason == "queue_full" and not self.is_busy:
            # Only a turn can make room, and no message could ever be admitted to begin one.
            self._owner_spoke, self._seen = True, 0
            self.mailbox.wake()
        return receipt

    async def next_reply(self) -> Answer:
        await self.wait_for_reply()
        answer = self._replies.popleft()
        if self.key and not self.closed:  # Or a takeover would give this answer again.
            try:
                await commit_if_quick(self.conversation)
            except BaseException:
                self.put_back(answer)
                raise
        return answer

    def take_reply(self) -> Answer | None:
        return self._replies.popleft() if self._replies else None

    async def wait_for_reply(self) -> None:
        await trio.lowlevel.checkpoint()
        earlier_stop, caller = self._stop, current_caller.get()
        if caller and self._turn and self._turn.run.run_id in caller.job.below().ancestors:
            raise SubagentError("A tool can't wait for its own turn's reply.", self.hooks.run_id)
        while not self._replies:
            if self._stop and self._stop is not earlier_stop:
                raise self._stop.with_traceback(None)
            if self.ended.is_set():
                raise ScopeClosed("The session has closed, and every answer has been collected.")
            await self._changed.wait()

    def put_back(self, answer: Answer) -> None:
        self._replies.appendleft(answer)
        self.conversation.note_for_keeper()
        self._notify()

    async def stop(self) -> bool:
        await trio.lowlevel.checkpoint_if_cancelled()
        was_busy, turn, self._seen = self.is_busy, self._turn, self.mailbox.admitted
        if self._starting:
            self._starting.cancel()
        if turn and (was_busy := turn.task.cancel("its session was stopped")):
            self._stopped = turn.run
        elif was_busy and not turn:
            self._stop = SubagentCancelled(
                "The turn was stopped before it began.", self.hooks.run_id
            )
            self._notify()
        while turn and self._turn is turn and not self._is_called_from_inside():
            await self._changed.wait()
        await commit_if_quick(self.conversation)
        return was_busy

    async def close(self) -> None:
        self.begin_closing()
        if not self._is_called_from_inside():
            await self.ended.wait()
            await commit_if_quick(self.conversation)

    def begin_closing(self) -> None:
        self.closed = self.turns.closed = True
        self.mailbox.seal()
        self.conversation.note_for_keeper()
        if self._turn:
            self._turn.task.cancel("its session closed")
        if self._starting:
            self._starting.cancel()
        for task in list(self._tasks):
            task.cancel("its session closed")
        self.mailbox.wake()

    def leave(self) -> None:
        """Close it here, since it goes on in another process with its uncollected answers."""
        if not self._has_left:
            self._has_left = True
            self._replies.clear()
        self.begin_closing()

    def _is_called_from_inside(self) -> bool:
        caller, turn = current_caller.get(), self._turn
        ancestors = caller.job.below().ancestors if caller else ()
        inside = [*([turn.run] if turn else []), *(self.children.live if self.children else ())]
        return any(run.run_id in ancestors for run in inside)

    # Its own Trio task.

    @trio.lowlevel.enable_ki_protection
    async def _serve(self, scope: Owner) -> None:
        async with trio.open_nursery() as nursery:
            # Shielded because only `begin_closing` ends it, and teardowns bound what follows.
            nursery.cancel_scope.shield, self.turns.nursery = True, nursery
            if self.begin_children:
                self.begin_children(nursery)
            if self._turn:  # It has been recovered too.
                self._turn.start(nursery)
                await self._see_out(self._turn.run)
                self._notify()
            while not self.closed:
                await (self._take_turn() if self._is_due() else self.mailbox.news())
            for run in list(self.children.live if self.children else ()):
                await run.wait()
            self.report_children()
            self.mailbox.close()
            if self.start.stream:
                self.start.stream.close()
            failed = [each for each, _ in self._replies if isinstance(each, KediError)]
            if failures := sum(not isinstance(each, RunLost) for each in failed):  # Those go on.
                logger.warning("A session closed with %d failed turns uncollected.", failures)
            self.hooks.state("completed", max(self._last_revision, 0), self.account.usage)
            scope.sessions.discard(self.begin_closing)
            self.start.profile.state.sessions.pop(_name(scope, self.start, self.key or self))
            self.conversation.has_open_session = False
            self.ended.set()
            self.conversation.note_for_keeper()
            self._notify()

    def uncollected(self) -> Iterator[str]:
        """The turns whose answers it still owes."""
        yield from (each.run_id for each in self._replies if each.run_id)
        if self._turn:
            yield self._turn.run.run_id

    @property
    def owes_a_turn(self) -> bool:
        """Besides any that is live."""
        if self._turn:
            return self._has_news
        is_starting = self._starting is not None and not self._starting.cancel_called
        return is_starting or self._has_news or self._is_due()

    @property
    def _has_news(self) -> bool:
        return len(self.mailbox) > 0 and self.mailbox.admitted > self._seen

    def go_on_from(self, revision: int, letters: Iterable[Input], *, is_due: bool) -> None:
        """Take up where an earlier opening left off, in this process or another."""
        self._last_revision = revision
        for letter in letters:
            self.mailbox.put(letter)
            self._owner_spoke |= is_due and not letter.sender
        self._seen = 0 if is_due else self.mailbox.admitted

    def _is_due(self) -> bool:
        if self._is_spent and not self._owner_spoke:
            return False
        started = list(self.children.started.items()) if self.children else []
        return self._has_news or any(run.outcome and not told for run, told in started)

    async def _take_turn(self) -> None:
        self._seen = self.mailbox.admitted
        if self._owner_spoke:
            self._owner_spoke, self.allowance = False, None
        self.report_children()
        run = None
        try:
            with trio.CancelScope() as self._starting:
                run = await self.turns.start(self.start)
        except KediError as error:
            if not self.closed:
                self._replies.append(Answer(error, None))
        self._starting = None
        if run:
            await self._see_out(run)
        self._notify()

    def turn_began(self, job: RunJob) -> None:
        job.task.revision, self._turn, self._seen = self.revision, job, self.mailbox.admitted
        job.task.become_turn(self.mailbox, self._tasks)

    async def _see_out(self, run: Run) -> None:
        await run.wait()
        outcome = run.outcome
        assert outcome
        if stored := self.turns.stored:
            try:
                await stored.saved(run)
            except KediError as error:
                error.transcript, outcome = outcome.transcript, error
        self._turn, self._last_revision = None, run.revision
        self._is_spent = isinstance(outcome, BudgetExceeded)
        self.turns.forget_ended()
        if isinstance(outcome, SubagentCancelled) and (run is self._stopped or self.closed):
            self._stop = outcome
        elif isinstance(outcome, RunLost) or not self._has_left:
            self._replies.append(Answer(outcome, run.run_id))

    def report_children(self) -> None:
        if self.children and (ended := self.children.take_ended()):
            untold = {run: told for run, told in ended.items() if not told}
            if untold:
                self.conversation.add(Notice(fates.notice(untold, (), (), can_page=True)))

    def _notify(self) -> None:
        self._changed.set()
        self._changed = trio.Event()
        if self.start.stream:
            self.start.stream.wake()

    # As the recipient of its mailbox.

    @property
    def is_idle(self) -> bool:
        return self._turn is None or self._turn.task.state is not State.WORKING

    def can_redirect(self) -> bool:
        return self._turn is not None and self._turn.task.can_redirect()

    def redirect(self, keep_children: bool) -> None:
        assert self._turn
        self._turn.task.redirect(keep_children)

    # As a parent.

    def add_child(self, child: Task, tie: Tie) -> None:
        self._tasks[child] = tie
        if above := self.turns.inheritance.task:
            above.add_child(child, Tie.CALL)

    def remove_child(self, child: Task, unconfirmed: tuple[str, ...]) -> None:
        if self._turn and self._turn.run.job:
            self._turn.task.remove_child(child, unconfirmed)
        else:
            del self._tasks[child]
        if above := self.turns.inheritance.task:
            above.remove_child(child, unconfirmed)

    def inherit(self, straggler: Work) -> None:
        if self._turn and self._turn.run.job:
            self._turn.task.inherit(straggler)
            return
        self.conversation.add_straggler(straggler)
        if above := self.turns.inheritance.task:
            above.inherit(straggler)
