"""The meter: one attempt's request slot, and what its requests and calls are charged."""

from collections.abc import Callable
from typing import TypeVar

import attrs

from kedi_actors.errors import BudgetExceeded
from kedi_actors.loop.attempt_view import AttemptView
from kedi_actors.loop.context import RunContext
from kedi_actors.policy import prices
from kedi_actors.transcript import Tokens

T = TypeVar("T")


@attrs.define(eq=False)
class Meter:
    _run: RunContext
    _attempt: AttemptView
    in_flight: bool = False
    queued: bool = False
    _has_slot: bool = False

    @property
    def needs_slot(self) -> bool:
        return self._run.connection.slots is not None and not self._has_slot

    async def take_slot(self) -> None:
        """The task's deadline stands still until it has had its first."""
        run = self._run
        assert run.connection.slots
        self.queued = True
        try:
            if run.had_slot:
                await run.connection.slots.acquire(run.age)
            else:
                with self._attempt.deadline_paused():
                    await run.connection.slots.acquire(run.age)
        finally:
            self.queued = False
        self._has_slot = run.had_slot = True
        if self._attempt.fence.cause:
            self.release_slot()
            self._attempt.fence.check()

    def release_slot(self) -> None:
        if self._has_slot and (slots := self._run.connection.slots):
            self._has_slot = False
            slots.release()

    def begin_request(self) -> None:
        self._charge(self._run.account.reserve_request, self._run.connection.priced)
        self.in_flight = True
        self._run.hooks.request_started()

    def end_request(self, tokens: Tokens, error: str = "") -> None:
        """Fails the task if that went over a limit."""
        if not self._close(tokens, error):
            return
        run = self._run
        try:
            if tokens.input or tokens.output:
                run.account.record_tokens(tokens.input, tokens.output, self._cost(tokens))
            elif run.connection.model_name and not error:
                run.account.record_unreported()
        except BudgetExceeded as exceeded:
            self._attempt.fail(exceeded)

    def abandon_request(self) -> None:
        """A provider bills the input of a request that is cut off, and never says how much."""
        run = self._run
        if self._close(Tokens(), "") and (run.connection.model_name or run.account.has_tokens):
            tokens = run.conversation.estimated_tokens(run.current_offer().characters)
            run.account.record_cut_off(tokens, self._cost(Tokens(tokens)))

    def check_calls(self, count: int) -> None:
        self._charge(self._run.account.check_tool_calls, count)

    def begin_calls(self, count: int) -> None:
        # Whatever the adapter does, a parent must not hold a slot that its child needs.
        self.release_slot()
        self._charge(self._run.account.reserve_tool_calls, count)

    def refuse(self, error: BudgetExceeded) -> BudgetExceeded:
        """Fail the task, since some SDKs swallow what their hooks raise. Returns what to raise."""
        self._attempt.fail(error)
        return BudgetExceeded(str(error), error.run_id, error.limit)

    def _close(self, tokens: Tokens, error: str) -> bool:
        self.release_slot()
        was_in_flight, self.in_flight = self.in_flight, False
        if was_in_flight:
            self._run.hooks.request_ended(tokens, error)
        return was_in_flight

    def _cost(self, tokens: Tokens) -> float:
        connection = self._run.connection
        name = connection.model_name
        return (connection.priced and name and prices.cost(name, tokens)) or 0.0

    def _charge(self, reserve: Callable[[T], None], amount: T) -> None:
        try:
            reserve(amount)
        except BudgetExceeded as error:
            raise self.refuse(error) from None
