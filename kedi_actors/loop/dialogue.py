"""The dialogue: calling the adapter until its answer may be published.

Late input, repairs and reminders are only more entries followed by another call, so an adapter
never has to think about them.
"""

from collections.abc import Awaitable
from typing import Protocol

import attrs

from kedi_actors.errors import BudgetExceeded, CleanupTimeout, InvalidResult, UnobservedWork
from kedi_actors.loop.attempt_view import AttemptView
from kedi_actors.loop.compactor import Compactor, SummaryStep
from kedi_actors.loop.context import RunContext
from kedi_actors.loop.review import written
from kedi_actors.loop.step import RequestStep
from kedi_actors.schemas import Checked, Mismatch, Runaway
from kedi_actors.transcript import RESULT_TOOL, Reply


class Agent(Protocol):
    """The run, as its dialogue knows it."""

    def take_turn(self, step: RequestStep | SummaryStep) -> Awaitable[None]:
        """Call the adapter."""

    def unobserved(self) -> str:
        """The children that the model still has to wait for, listed for an error. Empty if none."""

    async def join_children(self) -> None:
        """Cancel those that still run, and wait. Raises `CleanupTimeout`."""


@attrs.define(eq=False)
class Dialogue:
    _run: RunContext
    _attempt: AttemptView
    _step: RequestStep
    _agent: Agent
    _reminded: bool = False
    _nudged: bool = False

    async def run(self) -> Checked | None:
        """The result, which must be published before any checkpoint. None if it was stopped."""
        attempt, step = self._attempt, self._step
        while not attempt.fence.cause:
            step.pass_over_answer()
            step.starting_over, step.verdict = False, None
            if step.needs_room:
                step.needs_room = False
                await Compactor(self._run, step, self._agent.take_turn).make_room()
            try:
                await self._agent.take_turn(step)
            except Exception:  # An SDK may wrap what passes through it.
                if not step.starting_over:
                    raise
            attempt.fence.check()
            if step.starting_over:
                continue
            if step.answer is None:  # Otherwise no budget would bound this loop.
                raise RuntimeError("the adapter returned before the model had answered")
            try:
                if result := await self._finish(step.answer):
                    return result
            except (UnobservedWork, InvalidResult, CleanupTimeout) as error:
                attempt.fail(error)
        return None

    async def _finish(self, answer: Reply) -> Checked | None:
        """None if the model has more to read."""
        attempt = self._attempt
        if attempt.mailbox or not self._all_observed():
            return None
        is_checked = self._run.output or self._step.verdict
        if not (result := await self._validate(answer) if is_checked else self._read(answer)):
            return None
        await self._agent.join_children()
        # No checkpoint from here on: a message is either seen now or refused as `task_finished`.
        attempt.fence.check()
        if attempt.mailbox:
            return None
        self._step.respond_to_answer()
        return result

    def _all_observed(self) -> bool:
        if not (unobserved := self._agent.unobserved()):
            return True
        if self._reminded or not self._can_ask_again():
            raise UnobservedWork(
                f"{self._run.name} tried to finish without waiting for {unobserved}, so that work "
                "was cancelled. Tell the model to call wait_subagent, or set fail_closed=False."
            )
        self._reminded = True
        if not self._run.output:
            self._step.pass_over_answer()
        self._step.respond_to_answer(
            f"You can't finish yet: you haven't collected the outcome of {unobserved}. "
            "Call wait_subagent for each, also after cancelling it, and then answer again."
        )
        return False

    def _read(self, answer: Reply) -> Checked | None:
        if final := answer.final_text:
            return Checked(task_summary=final.text, final_result=None, output=final.text)
        if self._nudged or not self._can_ask_again():
            raise RuntimeError(
                "the model's answer was empty. Clarify the task, or change the model."
            )
        self._nudged = True
        self._step.respond_to_answer("Your reply was empty. Give your whole answer, as text.")
        return None

    async def _validate(self, answer: Reply) -> Checked | None:
        run, step = self._run, self._step
        try:
            if isinstance(step.verdict, Mismatch):
                raise step.verdict
            if step.verdict or not run.output:
                return step.verdict
            return await run.output.check(written(answer))
        except Runaway as error:
            raise self._invalid(error, "Simplify the schema.") from None
        except Mismatch as error:
            self._attempt.fence.check()
            how = f", and call {RESULT_TOOL}" if run.current_offer().has_result_tool else ""
            self._step.respond_to_answer(f"Your result was not accepted. Repair it{how}:\n{error}")
            if step.repairs >= step.most_repairs or not self._can_ask_again():
                raise self._invalid(error, "Simplify the schema or clarify the task.") from None
            step.repairs += 1
            return None

    def _invalid(self, error: Exception, remedy: str) -> InvalidResult:
        run = self._run
        return InvalidResult(f"{run.name} gave no valid result: {error}\n{remedy}", run.run_id)

    def _can_ask_again(self) -> bool:
        try:
            self._run.account.check_request()
        except BudgetExceeded:
            return False
        return True
