"""The runtime's end of the port: where an adapter's calls meet the fence and the budgets."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import attrs

from kedi_actors import text
from kedi_actors.actors.mailbox import Letter
from kedi_actors.errors import BudgetExceeded
from kedi_actors.events import new_message_id
from kedi_actors.loop.slots import Slots
from kedi_actors.policy.approval import Risk
from kedi_actors.policy.budgets import estimate_tokens
from kedi_actors.port import Input, Serve, Stop, ToolCall, ToolResult, ToolSpec, Worker

if TYPE_CHECKING:
    from kedi_actors.actors.attempt import Attempt

T = TypeVar("T")


@attrs.define(eq=False)
class AttemptPort:
    """See `kedi_actors.port.OwnerPort`."""

    _attempt: "Attempt"
    stop: Stop | None = None
    admitted: int = 0
    in_flight: int = 0
    queued: int = 0
    _held: int = 0
    _notice: str | None = None
    _sizes: dict[str, int] = attrs.Factory(dict)
    """Of the input that has been taken and not yet delivered."""

    @property
    def run_id(self) -> str:
        return self._attempt.task.run_id

    @property
    def conversation_id(self) -> str:
        return self._attempt.task.conversation.id

    @property
    def tools(self) -> Sequence[ToolSpec]:
        return self._attempt.task.terms.tools.specs

    @property
    def output_schema(self) -> dict[str, Any] | None:
        output = self._attempt.task.output
        return output.envelope if output else None

    @property
    def cwd(self) -> Path:
        return self._attempt.task.ceiling.cwd or Path.cwd()

    @property
    def sandbox(self) -> str | None:
        return self._attempt.task.ceiling.sandbox

    @property
    def state(self) -> Any:
        return self._attempt.task.resume_state

    def notify(self, notice: str) -> None:
        """Have the runtime's own words lead the next input. They die with this attempt."""
        self._notice = notice

    async def take_input(self, *, for_request: bool = False) -> list[Input]:
        self._attempt.fence.check()
        if for_request:
            await self._get_slot()
        inputs = [Input(letter.id, _as_read(letter)) for letter in self._attempt.inbox.take()]
        if self._notice:
            inputs.insert(0, Input(new_message_id(), self._notice))
            self._notice = None
        for item in inputs:
            self._sizes[item.id] = len(item.text)
        return inputs

    async def admit_request(self) -> None:
        task = self._attempt.task
        self._attempt.fence.check()
        if task.role.commons.max_concurrent_requests:
            await self._get_slot()
        self._charge(task.account.reserve_request, task.role.priced)
        self.admitted += 1
        self.in_flight += 1
        if task.trace:
            task.trace.request_started()

    async def _get_slot(self) -> None:
        """Hold one more slot than there are requests in flight."""
        if self._held <= self.in_flight and (slots := self._slots()):
            self.queued += 1
            try:
                await self._attempt.task.take_slot(slots)
            finally:
                self.queued -= 1
            self._held += 1
            if self._attempt.fence.cause:
                self._give_slot_back()
                self._attempt.fence.check()

    def _give_slot_back(self) -> None:
        if self._held and (slots := self._slots()):
            self._held -= 1
            slots.release()

    async def call_tools(self, calls: Sequence[ToolCall]) -> list[ToolResult]:
        self._admit_calls(len(calls))
        ended = await self._attempt.run_calls(calls)
        self._attempt.fence.check()
        return [call.outcome() for call in ended]

    async def begin_native(self, call: ToolCall, risk: str) -> dict[str, Any] | ToolResult:
        attempt = self._attempt
        self._admit_calls(1)
        gate = functools.partial(attempt.task.role.gate, cast(Risk, risk))
        (begun,) = await attempt.run_calls([call], gate)
        if attempt.fence.cause:
            begun.started = False  # The backend never hears that it was allowed.
            attempt.fence.check()
        return begun.outcome() if begun.approved is None else begun.approved

    def end_native(self, result: ToolResult) -> None:
        for call in list(self._attempt.calls):
            if call.request.id == result.call_id:
                (call.fail if result.is_error else call.succeed)(result.text)
                self._attempt.report(call)

    async def keep(self, serve: Serve[T]) -> T:
        self._attempt.fence.check()
        offer: T = await self._attempt.task.keep(serve).offered()
        return offer

    def work_in(self, worker: Worker) -> None:
        self._attempt.task.worker = worker

    def _admit_calls(self, count: int) -> None:
        attempt = self._attempt
        attempt.fence.check()
        # Whatever the adapter does, a parent must not hold a slot that its child needs.
        self.release_slots()
        self._charge(attempt.task.account.reserve_tool_calls, count)

    async def results_of(self, call_ids: Sequence[str]) -> list[ToolResult]:
        return [self._attempt.task.journal.result_of(call_id) for call_id in call_ids]

    def confirm_delivery(self, input_ids: Sequence[str], call_ids: Sequence[str] = ()) -> None:
        if not self._attempt.closed:
            task = self._attempt.task
            task.conversation.characters_since += sum(self._sizes.pop(i, 0) for i in input_ids)
            task.conversation.characters_since += task.journal.forget(call_ids)
            self._attempt.inbox.confirm(input_ids)

    def end_request(
        self,
        input_tokens: int = 0,
        output_tokens: int = 0,
        *,
        cache_read_tokens: int = 0,
        cache_write_tokens: int = 0,
        error: str = "",
    ) -> None:
        task = self._attempt.task
        tokens = input_tokens, output_tokens, cache_read_tokens, cache_write_tokens
        self._close_request(tokens, error)
        try:
            if input_tokens or output_tokens:
                task.conversation.reported_tokens = input_tokens + output_tokens
                task.conversation.characters_since = 0
                task.account.record_tokens(input_tokens, output_tokens, task.role.cost(*tokens))
            elif task.role.model_name and not error:
                task.account.record_unreported()
        except BudgetExceeded as exceeded:
            task.fail(exceeded)

    def _close_request(self, tokens: tuple[int, int, int, int], error: str) -> None:
        if self.in_flight:
            self.in_flight -= 1
            if self._attempt.fence.cause and not any(tokens):
                self._charge_cut_off()
            self._give_slot_back()
            if trace := self._attempt.task.trace:
                trace.request_ended(tokens, error)

    def _charge_cut_off(self) -> None:
        task = self._attempt.task
        reported, characters = task.conversation.reported_tokens, task.conversation.characters_since
        if not reported:
            if not task.role.model_name:  # A local model or a remote agent, which reports no usage.
                return
            characters += len(task.role.setup.instructions) + len(str(self.output_schema or ""))
            characters += sum(len(f"{t.name}{t.description}{t.parameters}") for t in self.tools)
        tokens = reported + estimate_tokens(characters)
        task.account.record_cut_off(tokens, task.role.cost(tokens, 0))

    def say(self, message: str) -> None:
        task = self._attempt.task
        if not self._attempt.fence.cause and task.role.backend.capabilities.supports_stream_events:
            task.emitter.message("commentary", text.clean(message))

    def save(self, state: Any) -> None:
        if not self._attempt.closed:
            self._attempt.task.resume_state = state

    @contextmanager
    def native_stop(self, stop: Stop) -> Iterator[None]:
        self._attempt.fence.check()
        self.stop = stop
        try:
            yield
        finally:
            self.stop = None

    def release_slots(self) -> None:
        while self.in_flight:
            self._close_request((0, 0, 0, 0), "")
        while self._held:
            self._give_slot_back()

    def _slots(self) -> Slots | None:
        task = self._attempt.task
        return task.role.commons.slots(task.owner.host)

    def _charge(self, reserve: Callable[[T], None], amount: T) -> None:
        try:
            reserve(amount)
        except BudgetExceeded as error:
            # Some SDKs swallow what their hooks raise, so the task doesn't wait to be told.
            self._attempt.task.fail(error)
            raise BudgetExceeded(str(error), error.run_id) from None


def _as_read(letter: Letter) -> str:
    if letter.child is None:
        return letter.text
    sender = f"{letter.child.subagent} ({letter.child.run_id})"
    return f"Message from your subagent {sender}: {text.json_line(letter.text)}"
