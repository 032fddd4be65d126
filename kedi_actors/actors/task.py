"""A task: the logical job, which outlives the attempts that it supervises."""

import contextvars
import math
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, TypeAlias

import trio

from kedi_actors.actors.attempt import Attempt
from kedi_actors.actors.deadlines import deadlines
from kedi_actors.actors.lifecycle import TRANSITIONS, Event, State, Tie
from kedi_actors.actors.mailbox import Mailbox
from kedi_actors.actors.teardown import Teardown
from kedi_actors.bridge.ledger import Work
from kedi_actors.bridge.service import Serve, Service
from kedi_actors.errors import (
    CleanupTimeout,
    KediError,
    SubagentCancelled,
    SubagentFailed,
    SubagentTimeout,
    describe,
)
from kedi_actors.log import logger
from kedi_actors.loop.values import CallerCancelled, Capabilities
from kedi_actors.observe.hooks import Hooks
from kedi_actors.schemas import Checked
from kedi_actors.transcript import Input

Ending: TypeAlias = Checked | KediError


class Job(Protocol):
    """What a task is for."""

    def work(self, attempt: Attempt) -> Awaitable[Checked | None]:
        """What each attempt does. None if it was stopped."""

    def stopping(self) -> None:
        """It has been given an error to end with, which no restart may undo."""

    def attempt_closed(self) -> None:
        """Its teardown is over, whether or not it ever began to work."""

    def ended(self, ending: Ending, stragglers: list[Work], unread: list[Input]) -> None:
        """`unread` are the redirects that no request has carried."""


class Parent(Protocol):
    """The task above, as a child knows it."""

    def add_child(self, child: "Task", tie: Tie) -> None: ...
    def remove_child(self, child: "Task", unconfirmed: tuple[str, ...]) -> None: ...
    def inherit(self, straggler: Work) -> None: ...


class Task:
    """Moves through `lifecycle.TRANSITIONS`.

    No transition waits for one of its Trio tasks, which may be stuck. They are made by whoever
    brings the news: a sender, the last piece of work to end, or a deadline.
    """

    state = State.WORKING
    revision = 0
    is_idle = is_turn = False
    _spares_background = False
    _deadline = math.inf
    _pauses = 0
    banked: float | None = None
    """The seconds that it has left, while its deadline is paused or has yet to begin."""
    teardown: Teardown | None = None
    nursery: trio.Nursery | None = None
    _ending: Ending | None = None
    _kept: Service | None = None
    _published: trio.Event | None = None

    def __init__(
        self,
        job: Job,
        hooks: Hooks,
        parent: Parent | None,
        timeout: float,
        cleanup_timeout: float,
        capabilities: Capabilities,
    ) -> None:
        self._job, self._hooks, self._parent = job, hooks, parent
        self._timeout, self._cleanup_timeout = timeout, cleanup_timeout
        self.mailbox = Mailbox(hooks, self, capabilities)
        self.children: dict[Task, Tie] = {}
        """Live tasks directly below, whether the model or a tool's own scope started them."""

    @property
    def name(self) -> str:
        return f"{self._hooks.subagent!r} ({self._hooks.run_id})"

    @property
    def is_completing(self) -> bool:
        return isinstance(self._ending, Checked)

    @property
    def stopped_by(self) -> KediError | None:
        return self._ending if isinstance(self._ending, KediError) else None

    @property
    def covered(self) -> list["Task"]:
        """The children that its teardown stops."""
        spares = self._spares_background
        return [c for c, tie in self.children.items() if not (spares and tie is Tie.BACKGROUND)]

    def become_turn(self, mailbox: Mailbox, children: "dict[Task, Tie]") -> None:
        """Before `open`, borrow a session's mailbox and children, which will outlast this task."""
        self.mailbox, self.children, self.is_turn = mailbox, children, True

    def open(self, first: Iterable[Input], tie: Tie) -> None:
        """From here on it takes input and can be stopped, though it does nothing until `begin`."""
        if self._parent:
            self._parent.add_child(self, tie)
        for letter in first:
            self.mailbox.put(letter, counted=False)
        self._new_attempt()

    def begin(self, nursery: trio.Nursery) -> None:
        self._run_deadline()
        nursery.start_soon(self._hold_nursery, name=self._hooks.run_id)

    @trio.lowlevel.enable_ki_protection
    async def _hold_nursery(self) -> None:
        # An attempt stays in it until its verdict, which starts the next, so it's never empty.
        async with trio.open_nursery() as self.nursery:
            # Shielded because only a teardown ends a task, in order and in bounds.
            self.nursery.cancel_scope.shield = True
            if self.state is not State.ENDED:
                self._start_attempt(self.nursery)
        self.nursery = None

    def _start_attempt(self, nursery: trio.Nursery) -> None:
        nursery.start_soon(self.attempt.run, self._job.work, name="attempt")

    def _new_attempt(self) -> None:
        self.attempt = Attempt(self._hooks.run_id, self.revision, self.mailbox.hand_on(), self)
        if nursery := self.nursery:  # In the task's own context, whoever brought the news.
            context = nursery.parent_task.context.copy()
            context.run(self._start_attempt, nursery)

    async def wait(self) -> None:
        """Until it has ended."""
        if self.state is State.ENDED:
            await trio.lowlevel.checkpoint()
            return
        if self._published is None:
            self._published = trio.Event()
        await self._published.wait()

    def keep(self, serve: Serve[Any]) -> Service:
        """Its backend's lasting resource, which runs beside its attempts and ends with the last."""
        assert self.nursery
        if self._kept is None or self._kept.ended.is_set():
            self._kept = Service(Work(self._hooks.run_id, f"the {self._hooks.adapter} backend"))
            # In an empty context, so that what it starts is charged to no attempt.
            contextvars.Context().run(self.nursery.start_soon, self._kept.run, serve, None)
        return self._kept

    # Ways to stop the current attempt.

    def can_redirect(self) -> bool:
        return Event.INTERRUPT in TRANSITIONS[self.state]

    def redirect(self, keep_children: bool) -> None:
        self._hooks.interrupted()
        self._advance(Event.INTERRUPT)
        self.revision += 1
        self._spares_background = keep_children
        if keep_children:
            self.children |= {
                c: Tie.BACKGROUND for c, t in self.children.items() if t is Tie.ATTEMPT
            }
        self._count_stragglers()
        Teardown.begin(self, "the task was redirected", self._cleanup_timeout)

    def complete(self, result: Checked) -> None:
        self._stop(result, "the task has finished")

    def fail(self, error: KediError) -> None:
        self._stop(error, "the task has failed")

    def crash(self, error: BaseException) -> None:
        if isinstance(error, CallerCancelled):
            self.cancel(str(error))
        else:
            failure = SubagentFailed(f"{self.name} failed: {describe(error)}", self._hooks.run_id)
            failure.__cause__ = error
            self.fail(failure)

    @trio.lowlevel.enable_ki_protection
    def cancel(self, why: str) -> bool:
        """Returns whether this call is what ended the task."""
        return self._stop(self._cancelled(why), "the task was cancelled")

    def end_with_parent(self, why: str) -> None:
        """Like `cancel`, for an ancestor's teardown that is about to take over the attempt."""
        self._end(self._cancelled(why))

    def _cancelled(self, why: str) -> SubagentCancelled:
        return SubagentCancelled(f"{self.name} was cancelled, because {why}.", self._hooks.run_id)

    def _stop(self, ending: Ending, cause: str) -> bool:
        first = self._end(ending)
        if first and not self.teardown:
            Teardown.begin(self, cause, self._cleanup_timeout)
        return first

    def _end(self, ending: Ending) -> bool:
        if not self._advance(Event.END):
            return False
        self._ending, self._deadline = ending, math.inf
        if self.stopped_by:
            self._job.stopping()
        if not self.is_turn:
            self.mailbox.seal()
        if not self.teardown:
            self._spares_background = self.is_turn
        elif not self.is_turn:
            self._stop_spared()
        if isinstance(ending, SubagentCancelled | SubagentTimeout):
            self._count_stragglers()
        if self.teardown and self.teardown.joining:
            self._stop_kept()
        return True

    def _stop_spared(self) -> bool:
        """A redirect kept them for a replacement that won't come. Returns whether any still run."""
        spared, self._spares_background = self._spares_background, False
        for child in list(self.children) if spared else ():
            child.cancel(f"{self.name}, above it, was stopped")
        return spared and bool(self.children)

    def _stop_kept(self) -> None:
        if self._kept and not self._kept.ended.is_set():
            self.attempt.ledger.adopt(self._kept.work)
            self._kept.scope.cancel()

    def _count_stragglers(self) -> None:
        # Stopping a task promises that nothing below it runs. A task that ends by itself makes no
        # such promise about a child whose `CleanupTimeout` was already reported.
        for work in self.attempt.inherited or ():
            self.attempt.ledger.adopt(work)

    def _advance(self, event: Event) -> bool:
        state = TRANSITIONS[self.state].get(event)
        self.state = state or self.state
        return state is not None

    # Deadlines.

    @property
    def seconds_left(self) -> float:
        running = min(self._deadline - trio.current_time(), self._timeout)
        return running if self.banked is None else self.banked

    @contextmanager
    def deadline_paused(self) -> Iterator[None]:
        self.banked, self._deadline = self.seconds_left, math.inf
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if self._ending is None and not self._pauses:
                self._run_deadline()

    def _run_deadline(self) -> None:
        self._deadline = trio.current_time() + self.seconds_left
        if self.banked is not None:
            self.banked = None
        self.set_timer()

    def set_timer(self) -> None:
        phase = self.teardown.deadline if self.teardown else math.inf
        deadlines().set(self, min(self._deadline, phase))

    def on_deadline(self) -> None:
        now = trio.current_time()
        if now >= self._deadline:
            error = SubagentTimeout(
                f"{self.name} passed its deadline of {self._timeout:g} s. "
                "Raise its timeout or give it less to do.",
                self._hooks.run_id,
            )
            self._stop(error, "the task timed out")
        if self.teardown and now >= self.teardown.deadline:
            self.teardown.on_deadline()
        self.set_timer()

    def explain_timeout(self, report: str) -> None:
        if isinstance(self._ending, SubagentTimeout):
            self._ending = SubagentTimeout(f"{self._ending} {report}", self._hooks.run_id)

    # Its part in a teardown.

    def fence(self, teardown: Teardown, cause: str, is_top: bool) -> None:
        self.teardown, self.attempt.fence.cause = teardown, cause
        self.mailbox.take_back()
        self._hooks.teardown_began(cause if is_top else "an ancestor was stopped")

    def begin_join(self) -> None:
        if self._ending:
            self._stop_kept()
        self.check_joined()

    def check_joined(self) -> None:
        """Give the verdict early if the join has nothing left to wait for."""
        if self.teardown and self.teardown.joining and not (self.attempt.ledger or self.covered):
            self.settle()

    def settle(self) -> None:
        """Give the verdict on a teardown, then replace the attempt or publish the outcome."""
        if not self.teardown:
            return
        attempt, teardown, self.teardown = self.attempt, self.teardown, None
        if (attempt.ledger or attempt.unconfirmed) and not self.is_turn and self._stop_spared():
            self.teardown = teardown
            teardown.wait_for_another()
            return
        for child in self.covered:
            child.settle()
        attempt.close()
        self._job.attempt_closed()
        clean = not (attempt.ledger or attempt.unconfirmed)
        self._hooks.attempt_ended(clean)
        if not clean:
            self._advance(Event.LEFTOVERS)
            self._publish(self._give_up_on(attempt))
        elif self._advance(Event.JOINED) and self._ending:
            self._publish(self._ending)
        else:
            self._new_attempt()
            self.set_timer()

    def _give_up_on(self, attempt: Attempt) -> CleanupTimeout:
        left = [f"{work.label} of {work.run_id} is still running" for work in attempt.ledger]
        for work in attempt.ledger:
            work.insist()
            if self._parent:
                self._parent.inherit(work)
        error = CleanupTimeout(
            f"{self.name} couldn't be stopped cleanly, so nothing replaces it: "
            f"{'; '.join([*attempt.unconfirmed, *left])}. "
            "Make that work stop when it is cancelled, or raise cleanup_timeout.",
            self._hooks.run_id,
        )
        if isinstance(self._ending, KediError):
            error.__cause__ = self._ending
        logger.warning("%s", error)
        return error

    def _publish(self, ending: Ending) -> None:
        attempt, kept, self._kept = self.attempt, self._kept, None
        self._ending, self._deadline = ending, math.inf
        self.set_timer()
        unread = [] if self.is_turn else self.mailbox.close()
        if self._published is not None:
            self._published.set()
        if kept and not kept.ended.is_set():  # Only after a failed redirect.
            attempt.ledger.adopt(kept.work)
            kept.scope.cancel()
        self._job.ended(ending, [*attempt.ledger, *(attempt.inherited or ())], unread)
        del self._job
        if self._parent:
            self._parent.remove_child(self, attempt.unconfirmed)

    # As a parent.

    def add_child(self, child: "Task", tie: Tie) -> None:
        self.children[child] = tie

    def remove_child(self, child: "Task", unconfirmed: Sequence[str]) -> None:
        is_spared = self.children.pop(child) is Tie.BACKGROUND and self._spares_background
        if self.attempt.fence.cause and not is_spared:
            self.attempt.unconfirmed += tuple(unconfirmed)
        self.check_joined()

    async def end_children(self, why: str) -> CleanupTimeout | None:
        """Cancel them and wait. Returns the error of one that wouldn't stop, if any."""
        self._spares_background = self.is_turn
        for child in (children := self.covered):
            child.cancel(why)
        for child in children:
            await child.wait()
        endings = (child._ending for child in children)
        return next((each for each in endings if isinstance(each, CleanupTimeout)), None)

    def inherit(self, straggler: Work) -> None:
        self.attempt.inherit(straggler)
        if self._parent:
            self._parent.inherit(straggler)
