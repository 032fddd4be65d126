"""An attempt: one revision's work, and everything that it starts."""

import contextvars
import signal
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, TypeAlias

import attrs
import trio

from kedi_actors.actors.dialogue import Dialogue
from kedi_actors.actors.fence import Fence
from kedi_actors.actors.journal import Call, current_call
from kedi_actors.actors.mailbox import Inbox
from kedi_actors.actors.port import AttemptPort
from kedi_actors.bridge.host import current_host
from kedi_actors.bridge.ledger import Ledger, Work, current_ledger
from kedi_actors.errors import SubagentFailed, describe
from kedi_actors.loop.order import CallOrder
from kedi_actors.policy.graph import suggest
from kedi_actors.port import CallerCancelled, ToolCall

if TYPE_CHECKING:
    from kedi_actors.actors.owner import Owner
    from kedi_actors.actors.task import Task
    from kedi_actors.actors.teardown import Teardown

current_attempt: contextvars.ContextVar["Attempt | None"] = contextvars.ContextVar(
    "kedi_attempt", default=None
)

Run: TypeAlias = Callable[[Call], Awaitable[None]]

_NO_SCOPE = nullcontext()


@attrs.define
class _Batch:
    """Wakes its one waiter as its last call ends. A `trio.Event` would take 700 bytes more."""

    running: int
    waiter: trio.lowlevel.Task | None

    def call_ended(self) -> None:
        self.running -= 1
        if self.waiter and not self.running:
            trio.lowlevel.reschedule(self.waiter)

    def abort(self, raise_cancel: object) -> trio.lowlevel.Abort:
        self.waiter = None
        return trio.lowlevel.Abort.SUCCEEDED


class Attempt:
    """Runs the adapter, and holds the nursery for its tool calls and child tasks.

    Each piece of work also has a line in the ledger, so a teardown can tell which didn't stop.
    """

    nursery: trio.Nursery
    _scope: trio.CancelScope | None = None
    overdue = False
    """Its join missed the bound, and now waits for killed workers."""

    def __init__(self, task: "Task") -> None:
        self.task = task
        self.revision = task.revision
        self.fence = Fence(task.run_id)
        self.inbox = Inbox(task.mailbox)
        self.port = AttemptPort(self)
        self.ledger = Ledger(task.run_id, self.check_joined)
        self.order = CallOrder()
        self.calls: dict[Call, None] = {}
        """Tool calls that aren't known to have a result."""
        self.children: dict[Task, None] = {}
        """Live tasks directly below, whether the model or a tool's own scope started them."""
        self.owner: Owner | None = None
        """What the model starts children through, once it has."""
        self.inherited: Ledger | None = None
        """What descendants left running when they ended in `CleanupTimeout`."""
        self.unconfirmed: tuple[str, ...] = ()
        self.teardown: Teardown | None = None
        self.closed = False
        self._verdict: trio.Event | None = None

    def _enter(self) -> None:
        """Make the calling Trio task, and all that it starts, part of this attempt."""
        current_attempt.set(self)
        current_ledger.set(self.ledger)
        current_host.set(self.task.owner.host)
        if trace := self.task.trace:
            trace.attempt_started()

    def lineage(self) -> Iterator["Attempt"]:
        attempt: Attempt | None = self
        while attempt:
            yield attempt
            attempt = attempt.task.owner.attempt

    async def run(self) -> None:
        """Return once all its Trio tasks have ended and its teardown has had its verdict."""
        if not self.fence.cause:
            self._enter()
            async with trio.open_nursery() as self.nursery:
                # Shielded because only a teardown stops an attempt, in order and in bounds.
                self._scope = self.nursery.cancel_scope
                self._scope.shield = True
                work, result = self.ledger.begin("the adapter call"), None
                try:
                    result = await Dialogue(self).run()
                except BaseException as error:
                    self._adapter_raised(error)
                work.end()
                if result:
                    self.task.complete(result)
        if not self.closed:
            self._verdict = trio.Event()
            with trio.CancelScope(shield=True):  # The teardown bounds this wait.
                await self._verdict.wait()

    def _adapter_raised(self, error: BaseException) -> None:
        task = self.task
        if not _is_failure(error) or self.fence.cause:
            return
        if isinstance(error, CallerCancelled):
            task.cancel(str(error))
        else:
            failure = SubagentFailed(f"{task} failed: {describe(error)}", task.run_id)
            failure.__cause__ = error
            task.fail(failure)

    def spawn(self, fn: Callable[..., Awaitable[None]], *args: object) -> None:
        """Start `fn` in this attempt's nursery and context, whoever the caller is."""
        self.nursery.parent_task.context.copy().run(self.nursery.start_soon, fn, *args)

    def cancel(self) -> None:
        """Cancel the adapter call and the tools. Child tasks are shielded from this."""
        scope, self._scope = self._scope, None
        if scope and self.ledger:
            scope.cancel()

    def kill_workers(self) -> bool:
        """Kill the busy ones of its task and of all below it. Returns whether there were any."""
        below = [child.attempt.kill_workers() for child in self.children]
        forced = [work.force() for work in self.ledger]
        worker = self.task.worker
        return bool(worker and worker.kill_if_busy()) or any(below) or any(forced)

    def cancel_tools(self) -> None:
        for call in self.calls:
            if call.scope:
                call.scope.cancel()

    @trio.lowlevel.enable_ki_protection
    async def run_calls(self, requests: Sequence[ToolCall], run: Run | None = None) -> list[Call]:
        """Run each call with `run`, or else with the tool that it names."""
        calls = [self.task.journal.open(self, request) for request in requests]
        batch = _Batch(len(calls), trio.lowlevel.current_task())
        for call in calls:
            name = call.request.name
            self.calls[call] = None
            call.scope = trio.CancelScope() if self.port.stop else None
            self.task.emitter.tool(call.request.id, name, "started", self.revision)
            work = self.ledger.begin(f"tool {name!r}")
            self.nursery.start_soon(self._run_call, call, run, work, batch, name=name)
        if calls:
            await trio.lowlevel.wait_task_rescheduled(batch.abort)
        return calls

    @trio.lowlevel.enable_ki_protection
    async def _run_call(self, call: Call, run: Run | None, work: Work, batch: _Batch) -> None:
        current_call.set(call)
        if (trace := self.task.trace) and not self.closed:
            trace.tool_started(call)
        tools, name = self.task.terms.tools.by_name, call.request.name
        try:
            with call.scope or _NO_SCOPE:
                if run:
                    await run(call)
                elif name in tools:
                    await tools[name].run(call)
                else:
                    call.fail(f"There is no tool named {name!r}. {suggest(name, tools)}")
        except BaseException as error:  # A tool that calls sys.exit() fails only itself.
            if _is_failure(error):
                call.crash(error)
        if call.result:
            self.report(call)
        call.place.leave()
        batch.call_ended()
        work.end()

    def report(self, call: Call) -> None:
        if call in self.calls:
            del self.calls[call]
            if trace := self.task.trace:
                trace.tool_ended(call)
            result, request = call.result, call.request
            self.task.emitter.tool(
                request.id,
                request.name,
                "cancelled" if not result else "failed" if result.is_error else "completed",
                self.revision,
            )

    def inherit(self, straggler: Work) -> None:
        if self.fence.cause:
            self.ledger.adopt(straggler)
            return
        if self.inherited is None:
            self.inherited = Ledger()
        self.inherited.adopt(straggler)

    def check_joined(self) -> None:
        """Give the verdict early if the join has nothing left to wait for."""
        if self.teardown and self.teardown.joining and not (self.ledger or self.children):
            self.task.settle(self)

    def close(self) -> None:
        """The teardown is over. Whatever still runs is no longer listened to."""
        self.closed = True
        if self._verdict is not None:
            self._verdict.set()
        self.port.release_slots()
        for call in list(self.calls):
            self.report(call)


def _is_failure(error: BaseException) -> bool:
    """False for Trio's cancellation, which has done its job on reaching the top of a task."""
    if isinstance(error, trio.Cancelled):
        return False
    group = BaseExceptionGroup("", [error])
    if group.subgroup(KeyboardInterrupt):
        # Ctrl-C is meant for the application. Raised again here, it goes to the main task.
        signal.raise_signal(signal.SIGINT)
    return group.split(trio.Cancelled)[1] is not None
