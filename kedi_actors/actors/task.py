"""A task: the logical job, which outlives the attempts that it supervises."""

import contextvars
import itertools
import math
import secrets
from typing import TYPE_CHECKING, Any

import attrs
import trio

from kedi_actors.actors.alarms import alarms
from kedi_actors.actors.attempt import Attempt
from kedi_actors.actors.conversation import Conversation
from kedi_actors.actors.journal import Journal
from kedi_actors.actors.lifecycle import TRANSITIONS, Event, State, Status
from kedi_actors.actors.mailbox import Mailbox
from kedi_actors.actors.role import Role, Terms
from kedi_actors.actors.teardown import Teardown
from kedi_actors.actors.telemetry import trace_for
from kedi_actors.bridge.ledger import Work
from kedi_actors.bridge.service import Service
from kedi_actors.errors import CleanupTimeout, KediError, SubagentCancelled, SubagentTimeout
from kedi_actors.events import Emitter
from kedi_actors.log import logger
from kedi_actors.loop.slots import Age, Slots, new_age
from kedi_actors.policy.budgets import Account
from kedi_actors.policy.ceiling import Ceiling
from kedi_actors.port import Driver, Serve, Worker
from kedi_actors.schemas import Checked, Output
from kedi_actors.usage import Usage

if TYPE_CHECKING:
    from kedi_actors.actors.owner import Owner
    from kedi_actors.actors.tracing import RunTrace


_endings = itertools.count(1)


def new_run_id() -> str:
    return f"run_{secrets.token_hex(6)}"


@attrs.frozen
class SubagentResult:
    """What a completed run gave."""

    run_id: str
    subagent: str
    task_summary: str
    """The text of a text run, or the model's summary of a structured one."""
    final_result: Any
    """The validated result as JSON. None for a text run."""
    output: Any
    """An instance of `output_type`, the JSON for a `final_schema`, or the text of a text run."""
    usage: Usage


class Task:
    """Moves through `lifecycle.TRANSITIONS`. Its Trio task runs one attempt after another.

    No transition waits for that Trio task, which may be stuck. They are made by whoever brings the
    news: a sender, the last piece of work to end, or an alarm.
    """

    worker: Worker | None = None
    _had_slot = False

    def __init__(
        self,
        run_id: str,
        owner: "Owner",
        role: Role,
        terms: Terms,
        ceiling: Ceiling,
        output: Output | None,
        conversation: Conversation | None,
    ) -> None:
        profile, backend = role.profile, role.backend
        self.run_id, self.output = run_id, output
        self.owner, self.role, self.terms, self.ceiling = owner, role, terms, ceiling
        self.account = Account(
            self.run_id, profile.name, owner.account, profile.max_agents, terms.limits, terms.budget
        )
        self.emitter = Emitter(self.run_id, owner.run_id, backend.name, profile.name)
        self.mailbox = Mailbox(self.emitter, backend.capabilities.supports_live_input, self)
        self.journal = Journal()
        self.conversation = conversation or Conversation(self.run_id)
        self.resume_state = self.conversation.state
        self.children: dict[str, Task] = {}
        """All that its model has started, in any revision. An id resolves here or nowhere."""
        self.state = State.WORKING
        self.attempt = Attempt(self)
        self.outcome: SubagentResult | KediError | None = None
        self.ended_as = 0
        """Its place in the order in which tasks ended."""
        self.done = trio.Event()
        self._prompt = ""
        self._ending: Checked | KediError | None = None
        self.trace: RunTrace | None = None
        self._running = False
        self._scratch: dict[object, Any] | None = None
        self._kept: tuple[Service, Work] | None = None
        self._deadline = trio.current_time() + terms.timeout
        self._join_deadline = math.inf
        self.age: Age = new_age(owner.attempt.task.age if owner.attempt else None)

    def __str__(self) -> str:
        return f"{self.role.profile.name!r} ({self.run_id})"

    @property
    def revision(self) -> int:
        return self.emitter.revision

    @property
    def status(self) -> Status:
        match self.outcome:
            case None:
                return "running" if self._running else "pending"
            case SubagentResult():
                return "completed"
            case SubagentCancelled():
                return "cancelled"
            case SubagentTimeout():
                return "timed_out"
        return "failed"

    @property
    def scratch(self) -> dict[object, Any]:
        """For tools to keep what must outlive an attempt, and end with the task."""
        if self._scratch is None:
            self._scratch = {}
        return self._scratch

    def keep(self, serve: Serve[Any]) -> Service:
        """Its backend's lasting resource, which runs beside its attempts and ends with the last."""
        if self._kept is None or self._kept[0].ended.is_set():
            service = Service()
            work = Work(self.run_id, f"the {self.role.backend.name} backend", service.scope.cancel)
            self._kept = service, work
            # In an empty context, so that what it starts is charged to no attempt.
            contextvars.Context().run(self.owner.nursery.start_soon, service.run, serve, work.end)
        return self._kept[0]

    def launch(self, driver: Driver, prompt: str) -> None:
        self.driver, self._prompt = driver, prompt
        self.owner.nursery.start_soon(self._supervise, name=self.run_id)
        self.trace = trace_for(self, prompt)
        self._set_alarm()
        self.role.commons.live[self] = None
        self.conversation.live_run_id = self.run_id
        self.emitter.run("started")
        self.mailbox.put_task(self.conversation.opening(self._prompt))

    def revive(self, outcome: SubagentResult | KediError, revision: int) -> None:
        """Instead of launching, become a task that ended before a restart."""
        self.state, self.outcome, self.emitter.revision = State.ENDED, outcome, revision
        self.mailbox.close()
        self.done.set()

    async def take_slot(self, slots: Slots) -> None:
        """Wait for a request slot. The deadline stands still until it has had its first."""
        if self._had_slot or self._deadline == math.inf:
            return await slots.acquire(self.age)
        left, self._deadline = self._deadline - trio.current_time(), math.inf
        self._set_alarm()
        try:
            await slots.acquire(self.age)
            self._had_slot = True
        finally:
            if not self._ending:
                self._deadline = trio.current_time() + left
                self._set_alarm()

    def refused(self, reason: str) -> None:
        if self.trace:
            self.trace.rejected(reason)

    # Ways to stop the current attempt.

    def can_redirect(self) -> bool:
        return Event.INTERRUPT in TRANSITIONS[self.state]

    def redirect(self) -> None:
        if self.trace:
            self.trace.interrupted()
        self._advance(Event.INTERRUPT)
        self._count_stragglers()
        Teardown.begin(self.attempt, "the task was redirected")

    def complete(self, result: Checked) -> None:
        self._stop(result, "the task has finished")

    def fail(self, error: KediError) -> None:
        self._stop(error, "the task has failed")

    @trio.lowlevel.enable_ki_protection
    def cancel(self, why: str) -> bool:
        """Returns whether this call is what ended the task."""
        error = SubagentCancelled(f"{self} was cancelled, because {why}.", self.run_id)
        return self._stop(error, "the task was cancelled")

    def end_with_owner(self, why: str) -> None:
        """Like `cancel`, for an ancestor's teardown that is about to take over the attempt."""
        self._end(SubagentCancelled(f"{self} was cancelled, because {why}.", self.run_id))

    def _stop(self, ending: Checked | KediError, cause: str) -> bool:
        first = self._end(ending)
        if first and not self.attempt.teardown:
            Teardown.begin(self.attempt, cause)
        return first

    def _end(self, ending: Checked | KediError) -> bool:
        if not self._advance(Event.END):
            return False
        self._ending, self._deadline = ending, math.inf
        self.mailbox.seal()
        if isinstance(ending, SubagentCancelled | SubagentTimeout):
            self._count_stragglers()
        if self.attempt.teardown and self.attempt.teardown.joining:
            self._stop_kept()
        return True

    def _stop_kept(self) -> None:
        if self._kept and not self._kept[0].ended.is_set():
            work = self._kept[1]
            self.attempt.ledger.adopt(work)
            work.cancel()

    def _count_stragglers(self) -> None:
        # Stopping a task promises that nothing below it runs. A task that ends by itself makes no
        # such promise about a child whose `CleanupTimeout` was already reported.
        for work in self.attempt.inherited or ():
            self.attempt.ledger.adopt(work)

    def _advance(self, event: Event) -> bool:
        state = TRANSITIONS[self.state].get(event)
        self.state = state or self.state
        return state is not None

    # Waiting for it to have stopped.

    @trio.lowlevel.enable_ki_protection
    async def _supervise(self) -> None:
        self._running = True
        while not self.outcome:
            await self.attempt.run()

    def ring(self) -> None:
        now = trio.current_time()
        if now >= self._deadline:
            self._deadline = math.inf
            error = SubagentTimeout(
                f"{self} passed its deadline of {self.terms.timeout:g} s. "
                "Raise its timeout or give it less to do.",
                self.run_id,
            )
            self._stop(error, "the task timed out")
        if now >= self._join_deadline:
            if not self.attempt.overdue and self.attempt.kill_workers():
                self.attempt.overdue = True
                self._join_deadline = now + self.role.commons.cleanup_timeout
            else:
                self.settle(self.attempt)
        self._set_alarm()

    def explain_timeout(self, report: str) -> None:
        if isinstance(self._ending, SubagentTimeout):
            self._ending = SubagentTimeout(f"{self._ending} {report}", self.run_id)

    def _set_alarm(self) -> None:
        if self.outcome:
            alarms().clear(self)
        else:
            alarms().set(self, min(self._deadline, self._join_deadline))

    def join_by(self, attempt: Attempt, deadline: float) -> None:
        """The second phase has begun. The verdict comes at `deadline`, or once nothing is left."""
        if self._ending:
            self._stop_kept()
        attempt.check_joined()
        if not attempt.closed:
            self._join_deadline = deadline
            self._set_alarm()

    def settle(self, attempt: Attempt) -> None:
        """Give the verdict on a teardown, then replace the attempt or publish the outcome."""
        if attempt.closed:
            return
        attempt.close()
        for child in list(attempt.children):
            child.settle(child.attempt)
        self._join_deadline = math.inf
        clean = not (attempt.ledger or attempt.unconfirmed)
        if self.trace:
            self.trace.attempt_ended(clean)
        if not clean:
            self._advance(Event.LEFTOVERS)
            self._publish(self._give_up_on(attempt))
        elif self._advance(Event.JOINED) and self._ending:
            self._publish(self._ending)
        else:
            self.attempt = Attempt(self)
        self._set_alarm()

    def _give_up_on(self, attempt: Attempt) -> CleanupTimeout:
        above = list(attempt.lineage())[1:]
        for work in attempt.ledger:
            work.insist()
            self.role.commons.stragglers.adopt(work)
            for ancestor in above:
                ancestor.inherit(work)
        if above and above[0].fence.cause:
            above[0].unconfirmed += attempt.unconfirmed
        left = [f"{work.label} of {work.run_id} is still running" for work in attempt.ledger]
        error = CleanupTimeout(
            f"{self} couldn't be stopped cleanly, so nothing replaces it: "
            f"{'; '.join([*attempt.unconfirmed, *left])}. "
            "Make that work stop when it is cancelled, or raise cleanup_timeout.",
            self.run_id,
        )
        if isinstance(self._ending, KediError):
            error.__cause__ = self._ending
        logger.warning("%s", error)
        return error

    def _publish(self, ending: Checked | KediError) -> None:
        self.mailbox.close()
        self.conversation.live_run_id = None
        usage = self.account.usage
        if isinstance(ending, KediError):
            self.outcome = ending
            self.emitter.run("cancelled" if self.status == "cancelled" else "failed", usage)
        else:
            summary, result = ending.task_summary, ending.final_result
            self.outcome = SubagentResult(
                self.run_id, self.role.profile.name, summary, result, ending.output, usage
            )
            self.conversation.record(self.run_id, self._prompt, summary, result, self.resume_state)
            if self.output is None and self.role.backend.capabilities.supports_stream_events:
                self.emitter.message("final", summary)
            self.emitter.run("completed", usage)
        self.ended_as = next(_endings)
        if self.trace:
            self.trace.run_ended()
        if self._kept:  # Only after a failed redirect is it still running.
            self._kept[1].cancel()
        self.resume_state, self._prompt, self._scratch, self._kept = None, "", None, None
        self.worker = None
        del self.role.commons.live[self]
        self.done.set()
        self.owner.child_ended(self)
