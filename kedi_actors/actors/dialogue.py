"""The dialogue: calling the adapter until its answer may be published."""

from typing import TYPE_CHECKING

import attrs

from kedi_actors import text
from kedi_actors.errors import (
    BudgetExceeded,
    CleanupTimeout,
    InvalidResult,
    KediError,
    UnobservedWork,
)
from kedi_actors.port import Answer, MoreInput
from kedi_actors.schemas import Checked, Mismatch, Runaway

if TYPE_CHECKING:
    from kedi_actors.actors.attempt import Attempt

REPAIRS = 2


@attrs.define
class Dialogue:
    _attempt: "Attempt"
    _reminded: bool = False
    _repairs: int = 0

    async def run(self) -> Checked | None:
        """The result, which must be published before any checkpoint. None if it was stopped."""
        attempt, task, port = self._attempt, self._attempt.task, self._attempt.port
        while not attempt.fence.cause:
            admitted = port.admitted
            try:
                answer = await task.driver(port)
            except MoreInput:
                continue
            except Exception as error:
                port.end_request(error=type(error).__name__)
                raise
            finally:
                port.release_slots()
                attempt.inbox.put_back_all()
            attempt.fence.check()
            if port.admitted == admitted:  # Otherwise no budget would bound this loop.
                raise RuntimeError("the adapter answered without making a request")
            if result := await self._finish(answer):
                return result
            if isinstance(answer, str) and not task.output:
                port.say(answer)
        return None

    async def _finish(self, answer: Answer) -> Checked | None:
        """None if the model has more to read, or the task has failed."""
        attempt, task = self._attempt, self._attempt.task
        if task.mailbox:
            return None
        try:
            if not self._all_observed() or not (result := await self._validate(answer)):
                return None
            await self._join_children()
        except (UnobservedWork, InvalidResult, CleanupTimeout) as error:
            attempt.fence.check()
            task.fail(error)
            return None
        # No checkpoint from here on: a message is either seen now or refused as `task_finished`.
        attempt.fence.check()
        return None if task.mailbox else result

    def _all_observed(self) -> bool:
        task, owner = self._attempt.task, self._attempt.owner
        if not (owner and (unobserved := owner.unobserved())):
            return True
        if self._reminded or not self._can_ask_again():
            raise UnobservedWork(
                f"{task} tried to finish without waiting for {unobserved}, so that work was "
                "cancelled. Tell the model to call wait_subagent, or set fail_closed=False."
            )
        self._reminded = True
        self._attempt.port.notify(
            f"You can't finish yet: you haven't collected the outcome of {unobserved}. "
            "Call wait_subagent for each, also after cancelling it, and then answer again."
        )
        return False

    async def _validate(self, answer: Answer) -> Checked | None:
        task = self._attempt.task
        if task.output is None:
            reply = text.clean(answer) if isinstance(answer, str) else text.json_line(answer)
            return Checked(task_summary=reply, final_result=None, output=reply)
        try:
            return await task.output.check(answer)
        except Runaway as error:
            raise self._invalid(error, "Simplify the schema.") from None
        except Mismatch as error:
            if self._repairs == REPAIRS or not self._can_ask_again():
                raise self._invalid(error, "Simplify the schema or clarify the task.") from None
            self._repairs += 1
            self._attempt.port.notify(f"Your result was not accepted. Repair it:\n{error}")
            return None

    def _invalid(self, error: Exception, remedy: str) -> KediError:
        task = self._attempt.task
        return InvalidResult(f"{task} gave no valid result: {error}\n{remedy}", task.run_id)

    async def _join_children(self) -> None:
        children = list(self._attempt.children)
        for child in children:
            child.cancel("its owner finished")
        for child in children:
            await child.done.wait()
            if isinstance(child.outcome, CleanupTimeout):
                task = self._attempt.task
                raise CleanupTimeout(f"{task} couldn't finish: {child.outcome}", task.run_id)

    def _can_ask_again(self) -> bool:
        try:
            self._attempt.task.account.check_request()
        except BudgetExceeded:
            return False
        return True
