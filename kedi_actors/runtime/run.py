"""A run: the job that a task is given, and what is left of it once that task has ended.

This is where the layers meet. For each attempt it hands the loop and the tools the values that they
need, and it sees that the attempt leaves a whole transcript behind, however it stops.
"""

import contextvars
import itertools
import secrets
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import NamedTuple, Protocol

import attrs
import trio

from kedi_actors.actors.attempt import Attempt
from kedi_actors.actors.lifecycle import State, Status
from kedi_actors.actors.mailbox import NO_TEXT, Receipt, Reference
from kedi_actors.actors.task import Ending, Parent, Task
from kedi_actors.bridge.host import Host, current_host
from kedi_actors.bridge.ledger import Work
from kedi_actors.errors import (
    CleanupTimeout,
    KediError,
    ProfileError,
    SubagentCancelled,
    SubagentTimeout,
)
from kedi_actors.loop.attempt_view import Fence
from kedi_actors.loop.compactor import INSTRUCTIONS, SummaryStep
from kedi_actors.loop.context import RunContext
from kedi_actors.loop.conversation import COMPLETED, WRAPPED_UP, Conversation
from kedi_actors.loop.dialogue import Dialogue
from kedi_actors.loop.meter import Meter
from kedi_actors.loop.review import Review
from kedi_actors.loop.slots import Age
from kedi_actors.loop.step import RequestStep
from kedi_actors.loop.stream import TextReader, TextStream
from kedi_actors.loop.turn import OwnAgent, RunFacts, Turn
from kedi_actors.policy.budgets import Account
from kedi_actors.policy.ceiling import Ceiling
from kedi_actors.result import SubagentResult
from kedi_actors.runtime.profiles import ResolvedProfile
from kedi_actors.runtime.queue import RunQueue
from kedi_actors.runtime.state import TaskStatistics
from kedi_actors.schemas import Checked, Output, output_for
from kedi_actors.tools import fates
from kedi_actors.tools.call import Child, Children, ToolContext, cut_off
from kedi_actors.tools.runner import CallRunner
from kedi_actors.tools.toolbox import Toolbox
from kedi_actors.transcript import Input, Notice, Reply, ToolCall, ToolResult, Transcript
from kedi_actors.usage import Usage

_endings = itertools.count(1)
_UNREAD_REDIRECT = "You were stopped before you could read this redirect, which still stands:\n"


def new_run_id() -> str:
    return f"run_{secrets.token_hex(6)}"


@attrs.frozen(kw_only=True)
class Inheritance:
    """What a run gets from whatever is above it."""

    ceiling: Ceiling
    run_id: str | None = None
    account: Account | None = None
    task: Parent | None = None
    ancestors: tuple[str, ...] = ()
    """The ids of the tasks above, whose teardowns cover it."""
    workflow: str | None = None
    """The name of the one among them that runs a dynamic workflow."""
    age: Age | None = None
    key: str | None = None
    """The `owner=` of its tree."""
    deps: object = None
    conversation_id: str | None = None
    """Of the nearest run or session above."""


class Place(NamedTuple):
    """Where a conversation is stored. See `store.records.ConversationRecord`."""

    parent: str | None
    owner: str | None
    listed: bool

    def may_have(self, other: "Place") -> bool:
        return other.parent == self.parent and other.owner in (None, self.owner)


class Caller(NamedTuple):
    """The attempt that some code, such as a tool's, is part of."""

    job: "RunJob"
    fence: Fence


current_caller: contextvars.ContextVar[Caller | None] = contextvars.ContextVar(
    "kedi_caller", default=None
)


@attrs.define(eq=False, weakref_slot=True)
class Run:
    """What an owner holds of a child. See `tools.call.Child`."""

    run_id: str
    profile: ResolvedProfile
    conversation: Conversation
    output: Output | None
    began_at: int = 0
    """How many entries its conversation had."""
    reference: Reference = attrs.field(init=False)
    job: "RunJob | None" = None
    """While it's live."""
    outcome: SubagentResult | KediError | None = None
    ended_as: int = 0
    """Its place in the order in which runs ended."""
    last_revision: int = 0
    last_usage: Usage = Usage()
    deps: object = attrs.field(default=None, repr=False)
    stream: TextStream | None = None
    stored_schema: object = None
    """If it was restored, the schema of its result, for when its type isn't known."""

    @property
    def subagent(self) -> str:
        return self.profile.profile.name

    @property
    def name(self) -> str:
        return f"{self.subagent!r} ({self.run_id})"

    @property
    def revision(self) -> int:
        return job.task.revision if (job := self.job) else self.last_revision

    @property
    def usage(self) -> Usage:
        return job.usage if (job := self.job) else self.last_usage

    @property
    def status(self) -> Status:
        job = self.job  # Read first, since another thread may be ending the run.
        match self.outcome:
            case None:
                return "running" if job and job.has_begun else "pending"
            case SubagentResult():
                return "completed"
            case SubagentCancelled():
                return "cancelled"
            case SubagentTimeout():
                return "timed_out"
        return "failed"

    @property
    def own_transcript(self) -> Transcript:
        if self.outcome and self.conversation.last_run != self.run_id:
            return self.outcome.transcript[self.began_at :]
        return Transcript(self.conversation.entries[self.began_at :])

    def wait(self) -> Awaitable[None]:
        """Until it has its outcome."""
        return self.job.task.wait() if self.job else trio.lowlevel.checkpoint()  # noqa: ASYNC105

    def cancel(self, why: str) -> bool:
        return self.job is not None and self.job.task.cancel(why)

    def wrap_up(self, behind: Fence | None, interrupt: bool) -> Receipt:
        if self.job and not self.profile.backend.capabilities.supports_tools:
            return Receipt("rejected", "unsupported", None, self.run_id, self.revision)
        receipt = self.reference.send(NO_TEXT, behind, interrupt=interrupt)
        if self.job and not receipt.reason and not (context := self.job.context).wrap_up_asked:
            context.wrap_up_asked, context.wrap_up_notice, context.wrapped_up = True, None, False
        return receipt


def reader_of(stream: TextStream | None, host: Host) -> TextReader:
    if stream is None:
        raise ProfileError("Its text isn't being streamed. Pass stream=True when you start it.")
    return TextReader(stream, host)


class OwnChildren(Children, Protocol):
    """The owner of a run's children, as that run knows it."""

    @property
    def live(self) -> Collection[Run]: ...
    @property
    def started(self) -> Mapping[Run, bool]: ...

    def unobserved(self) -> str: ...
    def take_ended(self) -> dict[Run, bool]: ...
    def late_results(self) -> dict[str, Transcript]: ...


class Starter(Protocol):
    """The owner, as a run knows it."""

    def owner_below(self, job: "RunJob") -> OwnChildren: ...
    def run_ended(self, run: Run) -> None: ...


@attrs.define
class Recovered:
    """What a run that another process began has to do before its first request here."""

    calls: dict[ToolCall, list[tuple[str, Child]]]
    """Those that were only waiting, with the children that each had started."""
    begin_children: Callable[[trio.Nursery], None] | None = None


@attrs.define(eq=False, kw_only=True)
class RunJob:
    """See `actors.task.Job`."""

    run: Run
    context: RunContext
    task: Task = attrs.field(init=False)
    ceiling: Ceiling
    above: Inheritance
    toolbox: Toolbox
    _parent: Reference
    starter: Starter
    _queue: RunQueue | None
    _used_before: Usage | None
    """By earlier turns, if it shares their account."""
    _pending: tuple[trio.Nursery, contextvars.Context] | None = None
    has_begun: bool = False
    recovered: Recovered | None = None
    children: OwnChildren | None = None
    _meter: Meter | None = None
    calls: CallRunner | None = None

    def below(self) -> Inheritance:
        run, above = self.run, self.above
        return Inheritance(
            ceiling=self.ceiling,
            run_id=run.run_id,
            account=self.context.account,
            task=self.task,
            ancestors=(*above.ancestors, run.run_id),
            workflow=run.name if run.profile.profile.workflow == "dynamic" else above.workflow,
            age=self.context.age,
            key=above.key,
            deps=run.deps,
            conversation_id=run.conversation.id,
        )

    @property
    def usage(self) -> Usage:
        usage = self.context.account.usage
        return usage.since(self._used_before) if self._used_before else usage

    def start(self, nursery: trio.Nursery) -> None:
        """Begin, once its conversation has no straggler and its queue has a place."""
        self._pending = nursery, contextvars.copy_context()
        self._join_queue()

    def _join_queue(self) -> None:
        if self.run.outcome:
            return
        if stragglers := self.context.conversation.stragglers:
            stragglers.on_empty = self._join_queue
        elif self._queue:
            self._queue.enter(self)
        else:
            self.begin()

    def begin(self) -> None:
        assert self._pending
        (nursery, context), self._pending = self._pending, None
        context.run(self.task.begin, nursery)

    def work(self, attempt: Attempt) -> Awaitable[Checked | None]:
        current_caller.set(Caller(self, attempt.fence))
        current_host.set(self.context.connection.host)
        self.context.hooks.attempt_started(attempt.revision)
        dialogue = self._dialogue(attempt)
        return self._go_on(self.recovered, dialogue) if self.recovered else dialogue.run()

    async def _go_on(self, recovered: Recovered, dialogue: Dialogue) -> Checked | None:
        assert self.task.nursery and self.calls
        self.recovered = None
        if recovered.begin_children:
            recovered.begin_children(self.task.nursery)
        if recovered.calls:
            await self.calls.go_on_with(recovered.calls)
        return await dialogue.run()

    def _dialogue(self, attempt: Attempt) -> Dialogue:
        context, profile = self.context, self.run.profile
        if not self.has_begun:
            self.has_begun = True
            if profile.children and not self.children:
                self.children = self.starter.owner_below(self)
            if self.children and self.run.began_at:
                fates.tell_of_late_results(context.conversation, self.children.late_results())
        tools = ToolContext(
            subagent=self.run.subagent,
            revision=attempt.revision,
            fence=attempt.fence,
            inbox=attempt.mailbox,
            conversation=context.conversation,
            ceiling=self.ceiling,
            services=profile.state.services(context.connection.host),
            cleanup_timeout=profile.state.cleanup_timeout,
            parent=self._parent,
            children=self.children,
            background=context.connection.capabilities.supports_background,
            deps=self.run.deps,
        )
        meter = self._meter = Meter(context, attempt)
        self.calls = CallRunner(context, attempt, meter, self.toolbox, tools)
        return Dialogue(context, attempt, RequestStep(context, attempt, meter), self)

    def take_turn(self, step: RequestStep | SummaryStep) -> Awaitable[None]:
        context, profile, calls, attempt = (
            self.context,
            self.run.profile,
            self.calls,
            self.task.attempt,
        )
        assert calls
        conversation, connection, output = context.conversation, context.connection, context.output
        may_cut = profile.has_own_tools or profile.backend.has_shell or conversation.has_cut_result
        offer = context.offer(output, may_cut)
        facts = RunFacts(
            context.run_id,
            conversation.id,
            offer.instructions,
            offer.tools,
            output.envelope if output else None,
            offer.has_result_tool,
            self.ceiling.cwd,
            self.ceiling.sandbox,
            conversation.session[1] if conversation.session else None,
            context.stream is not None,
        )
        if isinstance(step, SummaryStep):
            facts = RunFacts(
                facts.run_id,
                conversation.id,
                INSTRUCTIONS,
                (),
                None,
                False,
                self.ceiling.cwd,
                facts.sandbox,
                None,
                is_summary=True,
            )
        turn = Turn(
            facts, connection.setup, connection.value, connection.host, step, calls, attempt
        )
        if profile.backend.has_own_agent:
            reviewed = step.step if isinstance(step, SummaryStep) else step
            review = Review(context, reviewed, output_for(profile.backend.output_type, None))
            turn.own = OwnAgent(self.run.deps, connection.host, calls, review)
        return profile.backend.drive(turn)

    def stopping(self) -> None:
        self.run.conversation.note_for_keeper()

    def attempt_closed(self) -> None:
        meter, calls, self._meter, self.calls = self._meter, self.calls, None, None
        conversation, stream = self.context.conversation, self.context.stream
        if meter and calls:
            meter.abandon_request()
            calls.close()
        elif self.recovered:  # It was stopped before it could take those up.
            for call in self.recovered.calls:
                result = cut_off(self.task.attempt.fence.cause)
                conversation.add(ToolResult(call.id, result, "cut_off", call.name))
            self.recovered.calls = {}
        if stream and (given := stream.abandon_message()).strip():
            conversation.add(Reply(given, finish="cut_off"))
            conversation.add(Notice("Your last message was cut off there. That much was read."))
        if self.task.is_completing and self.task.is_turn:  # Its session tells of its children.
            return
        ended = self.children.take_ended() if self.children else {}
        running = self.children.live if self.children else ()
        sent = calls.context.sent if calls else ()
        if (ended or running or sent) and not (self.task.is_completing and all(ended.values())):
            can_page = "read_subagent_result" in self.toolbox.by_name
            conversation.add(Notice(fates.notice(ended, running, sent, can_page)))

    def unobserved(self) -> str:
        return self.children.unobserved() if self.children else ""

    async def join_children(self) -> None:
        if stuck := self.task.children and await self.task.end_children("its owner finished"):
            raise CleanupTimeout(f"{self.run.name} couldn't finish: {stuck}", self.run.run_id)

    def ended(self, ending: Ending, stragglers: list[Work], unread: list[Input]) -> None:
        run, context, state = self.run, self.context, self.run.profile.state
        conversation, usage, revision = run.conversation, self.usage, self.task.revision
        for work in stragglers:
            conversation.add_straggler(work)
            state.stragglers.adopt(work)
        run.last_revision, run.last_usage, run.ended_as = revision, usage, next(_endings)
        if isinstance(ending, KediError):
            # Or a resume would go on with the very plan that was called off.
            for letter in unread:
                conversation.add(Notice(f"{_UNREAD_REDIRECT}{letter.text}"))
            ending.transcript, run.outcome = conversation.transcript, ending
            conversation.end_run(run.run_id, type(ending).__name__)
        else:
            run.outcome = SubagentResult(
                run.run_id,
                run.subagent,
                ending.task_summary,
                ending.final_result,
                ending.output,
                usage,
                context.wrapped_up,
                conversation.transcript,
            )
            conversation.end_run(run.run_id, WRAPPED_UP if context.wrapped_up else COMPLETED)
            if run.output is None and context.connection.capabilities.supports_stream_events:
                context.hooks.message("final", ending.task_summary, revision)
        context.hooks.run_ended(run.outcome, run.status, revision, usage)
        run.job = None
        del state.live[self]
        if self._queue:
            self._queue.leave(self)
        if context.stream and not self.task.is_turn:
            context.stream.close()
        self.starter.run_ended(run)

    def statistics(self) -> tuple[TaskStatistics, bool, bool]:
        run, task, meter = self.run, self.task, self._meter
        calls = list(runner.open_calls) if (runner := self.calls) else []
        if task.state is not State.WORKING:
            waiting_on = "teardown"
        elif calls:
            waiting_on = ", ".join({f"{c.waiting_on} {c.request.name}": None for c in calls})
        elif self._pending:
            waiting_on = "a straggler" if run.conversation.stragglers else "its turn to start"
        else:
            waiting_on = "request slot" if meter and meter.queued else "model"
        described = TaskStatistics(
            run.run_id,
            self.above.run_id,
            run.subagent,
            run.status,
            task.revision,
            waiting_on,
            len(task.mailbox),
            run.usage,
        )
        return described, bool(meter and meter.in_flight), bool(meter and meter.queued)
