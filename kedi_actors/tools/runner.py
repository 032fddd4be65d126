"""Running one attempt's tool calls, and seeing that each ends with a result in the transcript."""

import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import attrs
import trio

from kedi_actors.actors.attempt import is_failure
from kedi_actors.bridge.crossing import post
from kedi_actors.errors import BudgetExceeded
from kedi_actors.loop.attempt_view import AttemptView
from kedi_actors.loop.context import RunContext
from kedi_actors.loop.meter import Meter
from kedi_actors.loop.order import CallOrder
from kedi_actors.loop.values import AgentTool, Worker
from kedi_actors.policy.approval import Risk
from kedi_actors.policy.graph import suggest
from kedi_actors.tools.call import Call, Child, ToolContext, current_call, cut_off
from kedi_actors.tools.toolbox import Toolbox
from kedi_actors.transcript import RESULT_TOOL, ToolCall, ToolResult
from kedi_actors.transcript.rendering import shown, without_attachments

# A model that is wrapping up still has to collect its children before it may answer.
_COLLECTING = {"wait_subagent", "cancel_subagent", "read_subagent_result"}
_USUAL: Mapping[str, Any] = {}
_TOO_EARLY = f"Not taken. Call {RESULT_TOOL} alone, once your other calls have returned."


@attrs.define(eq=False)
class _Batch:
    """Wakes its one waiter as its last call ends. An `Event` adds 4% to a parked task's memory."""

    running: int
    _waiter: trio.lowlevel.Task | None = None

    def wait(self) -> Awaitable[None]:
        self._waiter = trio.lowlevel.current_task()
        return trio.lowlevel.wait_task_rescheduled(self._abort)  # noqa: ASYNC105

    def call_ended(self) -> None:
        self.running -= 1
        if self._waiter and not self.running:
            trio.lowlevel.reschedule(self._waiter)

    def _abort(self, raise_cancel: object) -> trio.lowlevel.Abort:
        self._waiter = None
        return trio.lowlevel.Abort.SUCCEEDED


@attrs.define(eq=False)
class CallRunner:
    _run: RunContext
    _attempt: AttemptView
    _meter: Meter
    _toolbox: Toolbox
    context: ToolContext
    _order: CallOrder | None = None
    open_calls: dict[Call, str] = attrs.Factory(dict)
    """Those with no result in the transcript, and the id that the adapter knows each by."""

    @trio.lowlevel.enable_ki_protection
    async def run(
        self, calls: Sequence[ToolCall], own: Mapping[str, AgentTool] | None = None
    ) -> list[ToolResult]:
        ways = (
            {call_id: partial(self._toolbox.run_own, own[call_id]) for call_id in own}
            if own
            else _USUAL
        )
        begun, batch = self._start([call for call in calls if not self._is_result(call)], ways)
        if begun:
            await batch.wait()
        self._attempt.fence.check()
        return self._results(calls, iter(begun))

    async def check_room(self, calls: Sequence[ToolCall]) -> None:
        self._attempt.fence.check()
        self._meter.check_calls(sum(not self._is_result(call) for call in calls))

    @trio.lowlevel.enable_ki_protection
    async def approve(self, request: ToolCall, risk: Risk) -> dict[str, Any] | ToolResult:
        [call], batch = self._start([request], {request.id: partial(self._toolbox.gate, risk)})
        try:
            await batch.wait()
            self._attempt.fence.check()
        except BaseException:
            call.started = False  # The backend never hears that it was allowed.
            raise
        return call.outcome() if call.approved is None else call.approved

    @trio.lowlevel.enable_ki_protection
    async def go_on_with(self, calls: Mapping[ToolCall, Sequence[tuple[str, Child]]]) -> None:
        """Take up calls that were only waiting when their process ended, and were charged there."""
        begun, batch = self._launch(list(calls), {})
        for call, children in zip(begun, calls.values(), strict=True):
            call.children, call.if_lost = children, "goes on"
        await batch.wait()

    def report(self, result: ToolResult, unasked: ToolCall | None = None) -> None:
        if result.status == "cut_off" and not result.text:
            result = attrs.evolve(result, text=cut_off(self._attempt.fence.cause))
        for call, known_as in list(self.open_calls.items()):
            if result.call_id == known_as:
                call.end(result.text, result.status, result.attachments)
                self._record(call)
                return
        conversation = self._run.conversation
        request = conversation.open_call(result.call_id)
        if unasked and not self._attempt.closed:
            request = conversation.take_up(unasked)
        if request:
            conversation.add(attrs.evolve(result, call_id=request.id, tool_name=request.name))

    @property
    def deps(self) -> Any:
        return self.context.deps

    def use_worker(self, worker: Worker) -> None:
        self.context.worker = worker

    def close(self) -> None:
        """The attempt's teardown is over. What hasn't ended is cut off, and may yet end late."""
        for call in list(self.open_calls):
            if not call.result:
                token = trio.lowlevel.current_trio_token()
                call.on_late_result = partial(post, token, self._record_late)
            self._record(call)
        self._run.conversation.close_calls(self._attempt.fence.cause or "")

    def _start(
        self, requests: Sequence[ToolCall], ways: Mapping[str, Callable[[Call], Awaitable[None]]]
    ) -> tuple[list[Call], _Batch]:
        run, attempt = self._run, self._attempt
        attempt.fence.check()
        if run.wrap_up_asked and run.wrapped_up and {c.name for c in requests} - _COLLECTING:
            problem = f"{run.name} was asked to wrap up, and went on calling tools instead."
            raise self._meter.refuse(BudgetExceeded(problem, run.run_id))
        self._meter.begin_calls(len(requests))
        return self._launch(requests, ways)

    def _launch(
        self, requests: Sequence[ToolCall], ways: Mapping[str, Callable[[Call], Awaitable[None]]]
    ) -> tuple[list[Call], _Batch]:
        run, attempt = self._run, self._attempt
        self._order = self._order or CallOrder()
        calls, batch = [], _Batch(len(requests))
        for request in requests:
            call = Call(run.conversation.take_up(request), self.context, self._order.join())
            calls.append(call)
            self.open_calls[call] = request.id
            run.hooks.call_started(call.request, attempt.revision)
            gate = ways.get(request.id)
            attempt.start_call(
                sys.intern(f"tool {request.name!r}"), self._run_call, call, gate, batch
            )
        return calls, batch

    @trio.lowlevel.enable_ki_protection
    async def _run_call(
        self,
        call: Call,
        gate: Callable[[Call], Awaitable[None]] | None,
        batch: _Batch,
        on_end: Callable[[], None],
    ) -> None:
        current_call.set(call)
        if not self._attempt.closed:
            self._run.hooks.call_entered(call.request)
        tools, name = self._toolbox.by_name, call.request.name
        try:
            if gate:
                await gate(call)
            elif name in tools:
                await tools[name].run(call)
            else:
                offered = [spec.name for spec in self._run.current_offer().tools]
                hint = f" {suggest(name, offered)}" if offered else ""  # A backend may have others.
                call.fail(f"There is no tool named {name!r}.{hint}")
        except BaseException as error:  # A tool that calls sys.exit() fails only itself.
            if is_failure(error):
                call.crash(error)
        if call.result:
            self._record(call)
            self._record_late(call)
        call.place.leave()
        batch.call_ended()
        on_end()

    def _record(self, call: Call) -> None:
        if self.open_calls.pop(call, None) is not None:
            result = call.outcome()
            if result is call.result:
                call.on_late_result = None
            self._run.conversation.add(result)
            self._run.hooks.call_ended(call.request, result, self._attempt.revision)

    def _record_late(self, call: Call) -> None:
        if call.on_late_result and call.result:
            call.on_late_result = None
            self._run.conversation.add(call.result)

    def _is_result(self, call: ToolCall) -> bool:
        return call.name == RESULT_TOOL and self._run.current_offer().has_result_tool

    def _results(self, calls: Sequence[ToolCall], begun: Iterator[Call]) -> list[ToolResult]:
        results = [
            self._too_early(call) if self._is_result(call) else shown(next(begun).outcome())
            for call in calls
        ]
        takes_them = self._run.connection.capabilities.supports_attachments
        return results if takes_them else [without_attachments(each) for each in results]

    def _too_early(self, call: ToolCall) -> ToolResult:
        self.report(result := ToolResult(call.id, _TOO_EARLY, "failed", call.name))
        return result
