"""The journal: what became of each tool call whose result the model hasn't been sent yet.

It belongs to the task, so it outlives attempts. A tool writes its own entry, from whichever thread
it runs on, so no cancellation can come between a result and the record of it.
"""

import contextvars
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import attrs
import trio

from kedi_actors import text
from kedi_actors.errors import ScopeClosed, describe
from kedi_actors.log import logger
from kedi_actors.loop.order import Place
from kedi_actors.port import Entry, RunInfo, ToolCall, ToolResult, edit_notice
from kedi_actors.redaction import redact

if TYPE_CHECKING:
    from kedi_actors.actors.attempt import Attempt

ERROR_BYTES = 8 * 1024


@attrs.define(eq=False)
class Call:
    attempt: "Attempt"
    request: ToolCall
    place: Place
    scope: trio.CancelScope | None = None
    """Its own, if it may have to be cancelled ahead of its attempt."""
    started: bool = False
    result: ToolResult | None = None
    progress: str = ""
    """What the model should know if the call is cut off."""
    waiting_on: str = "tool"
    approved: dict[str, Any] | None = None
    """For a call that the backend runs itself, the arguments that it may use."""
    edited: dict[str, Any] | None = None
    """The arguments as the model may see them, if an approval has changed them."""

    def info(self) -> RunInfo:
        attempt = self.attempt
        return RunInfo(attempt.task.run_id, attempt.revision, attempt.port.cwd, self.request.id)

    def begin(self) -> None:
        """The last check before the tool has any effect."""
        self.attempt.fence.check()
        self.started = True

    def succeed(self, result: str) -> None:
        self.result = ToolResult(self.request.id, text.clean(result))

    def fail(self, problem: str) -> None:
        self.result = ToolResult(self.request.id, text.shorten(problem, ERROR_BYTES), True)

    def crash(self, error: BaseException) -> None:
        """Record that the tool raised, unless that only shows it being cut off."""
        if not self.attempt.fence.cause:
            self.fail(f"{self.request.name} failed: {redact(describe(error))}")
        elif self.started and not isinstance(error, ScopeClosed):
            self.fail(f"{self._unfinished().text} It raised {redact(describe(error))}")
        else:
            return
        logger.warning("In %s, %s raised:", self.attempt.task, self.request.name, exc_info=error)

    def outcome(self) -> ToolResult:
        result = self.result or self._unfinished()
        if self.edited is None or not self.started:
            return result
        return attrs.evolve(result, text=f"{edit_notice(self.edited)}\n{result.text}")

    def _unfinished(self) -> ToolResult:
        cause = self.attempt.fence.cause
        if not self.started:
            return _never_started(self.request.id, cause)
        problem = f"Cut off while running, because {cause}: effects unknown. {self.progress}"
        return ToolResult(self.request.id, problem.rstrip(), True)


current_call: contextvars.ContextVar[Entry] = contextvars.ContextVar("kedi_call")


@attrs.define
class Journal:
    _calls: dict[str, Call] = attrs.Factory(dict)

    def open(self, attempt: "Attempt", request: ToolCall) -> Call:
        call = self._calls[request.id] = Call(attempt, request, attempt.order.join())
        return call

    def result_of(self, call_id: str) -> ToolResult:
        call = self._calls.get(call_id)
        return call.outcome() if call else _never_started(call_id, "the task was redirected")

    def forget(self, call_ids: Iterable[str]) -> int:
        """Drop results that the conversation now holds, and return how many characters they had.

        Some models use an id again.
        """
        calls = (self._calls.pop(call_id, None) for call_id in call_ids)
        return sum(len(call.result.text) for call in calls if call and call.result)


def _never_started(call_id: str, cause: str | None) -> ToolResult:
    return ToolResult(call_id, f"This call never started, because {cause}.", True)
