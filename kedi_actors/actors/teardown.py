"""Teardown: stopping an attempt and everything below it, in two bounded phases.

The whole subtree is fenced in one step, before anything else can run. Then:

1. Backends that have their own way to stop are asked to. Host tools are cancelled at once.
2. All other work is cancelled, and each task waits for its attempt's ledger to empty.

The subtree shares one deadline per phase, so depth costs no time. With no native stop to wait
for, which is the usual case, both phases begin within the call that asked for the teardown.
"""

import functools
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import attrs
import trio

from kedi_actors.bridge.ledger import Work
from kedi_actors.errors import describe

if TYPE_CHECKING:
    from kedi_actors.actors.attempt import Attempt


@attrs.define(eq=False)
class Teardown:
    timeout: float
    joining: bool = False
    _attempts: list["Attempt"] = attrs.Factory(list)
    """Parents before their children."""
    _stopping: dict["Attempt", None] = attrs.Factory(dict)
    """Those whose native stop hasn't answered."""
    _answered: trio.Event = attrs.field(init=False)
    """Exists only if there is a first phase."""

    @classmethod
    def begin(cls, top: "Attempt", cause: str) -> None:
        self = cls(top.task.role.commons.cleanup_timeout)
        earlier = self._fence(top, cause)
        if self._stopping or earlier:
            self._answered = trio.Event()
            for attempt in self._stopping:
                assert attempt.port.stop
                scope = trio.CancelScope()
                work = attempt.ledger.begin("the native stop", scope.cancel)
                attempt.task.spawn(
                    functools.partial(self._stop_natively, attempt, attempt.port.stop, scope, work)
                )
            if not self._stopping:
                self._answered.set()
            top.task.spawn(functools.partial(self._bound_native_stops, [*earlier, self._answered]))
        else:
            self._join()

    def _fence(self, top: "Attempt", cause: str) -> list[trio.Event]:
        """Enlist the subtree. Returns the first phases of teardowns already under way in it."""
        earlier, below = [], f"{top.task}, above it, was stopped"
        pending = [top]
        while pending:
            attempt = pending.pop()
            if other := attempt.teardown:  # It keeps its own deadlines.
                if not other.joining:
                    earlier.append(other._answered)
                continue
            attempt.teardown, attempt.fence.cause = self, cause if attempt is top else below
            self._attempts.append(attempt)
            if attempt.port.stop:
                self._stopping[attempt] = None
            for call in attempt.calls:
                call.scope.cancel()
            for child in attempt.children:
                child.end_with_owner(below)
                pending.append(child.attempt)
        return earlier

    @trio.lowlevel.enable_ki_protection
    async def _stop_natively(
        self,
        attempt: "Attempt",
        stop: Callable[[], Awaitable[None]],
        scope: trio.CancelScope,
        work: Work,
    ) -> None:
        attempt.enter()
        problem = None
        try:
            with scope:
                await stop()
        except BaseException as error:  # Even a leaked asyncio.CancelledError.
            problem = f"failed with {describe(error)}"
        self._answer(attempt, problem)
        work.end()

    def _answer(self, attempt: "Attempt", problem: str | None) -> None:
        if attempt in self._stopping:
            del self._stopping[attempt]
            if problem:
                attempt.unconfirmed += (f"the native stop of {attempt.task} {problem}",)
            if not self._stopping:
                self._answered.set()

    @trio.lowlevel.enable_ki_protection
    async def _bound_native_stops(self, phases: list[trio.Event]) -> None:
        with trio.move_on_after(self.timeout):
            for answered in phases:
                await answered.wait()
        for attempt in list(self._stopping):
            self._answer(attempt, f"wasn't confirmed within {self.timeout:g} s")
        self._join()

    def _join(self) -> None:
        self.joining = True
        deadline = trio.current_time() + self.timeout
        attempts, self._attempts = self._attempts, []
        for attempt in reversed(attempts):
            for work in attempt.ledger:
                work.cancel()
            attempt.task.join_by(attempt, deadline)
