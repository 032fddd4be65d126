"""Teardown: stopping an attempt and everything below it, in two bounded phases.

The whole subtree is fenced in one step, before anything else can run. Then:

1. Backends that have their own way to stop are asked to. Tools are cancelled at once.
2. All other work is cancelled, and each task waits for its attempt's ledger to empty.

The subtree shares one deadline per phase, so depth costs no time. With no native stop to wait
for, which is the usual case, both phases begin within the call that asked for the teardown.
"""

from typing import TYPE_CHECKING

import attrs
import trio

from kedi_actors.actors.alarms import alarms
from kedi_actors.bridge.ledger import Work
from kedi_actors.errors import describe
from kedi_actors.port import Stop

if TYPE_CHECKING:
    from kedi_actors.actors.attempt import Attempt


@attrs.define(eq=False)
class Teardown:
    timeout: float
    joining: bool = False
    _attempts: list["Attempt"] = attrs.Factory(list)
    """Parents before their children."""
    _awaited: "set[Attempt | Teardown]" = attrs.Factory(set)
    """Native stops that haven't answered, and first phases that were already under way below."""
    _followers: tuple["Teardown", ...] = ()

    @classmethod
    def begin(cls, top: "Attempt", cause: str) -> None:
        self = cls(top.task.role.commons.cleanup_timeout)
        self._fence(top, cause)
        if self._awaited:
            alarms().set(self, trio.current_time() + self.timeout)
        else:
            self._join()

    def _fence(self, top: "Attempt", cause: str) -> None:
        below = f"{top.task}, above it, was stopped" if top.children else cause
        pending = [top]
        while pending:
            attempt = pending.pop()
            if other := attempt.teardown:  # It keeps its own deadlines.
                if not other.joining:
                    self._awaited.add(other)
                    other._followers += (self,)
                continue
            attempt.teardown, attempt.fence.cause = self, cause if attempt is top else below
            self._attempts.append(attempt)
            if trace := attempt.task.trace:
                trace.teardown_began(cause if attempt is top else "an ancestor was stopped")
            if stop := attempt.port.stop:
                self._awaited.add(attempt)
                work = attempt.ledger.begin("the native stop")
                attempt.spawn(self._stop_natively, attempt, stop, work)
                attempt.cancel_tools()
            else:
                attempt.cancel()
            for child in attempt.children:
                child.end_with_owner(below)
                pending.append(child.attempt)

    @trio.lowlevel.enable_ki_protection
    async def _stop_natively(self, attempt: "Attempt", stop: Stop, work: Work) -> None:
        try:
            if report := await stop():
                attempt.task.explain_timeout(report)
        except BaseException as error:  # Even a leaked asyncio.CancelledError.
            self._doubt(attempt, f"failed with {describe(error)}")
        self._answered(attempt)
        work.end()

    def _doubt(self, attempt: "Attempt", problem: str) -> None:
        if attempt in self._awaited:
            attempt.unconfirmed += (f"the native stop of {attempt.task} {problem}",)

    def _answered(self, awaited: "Attempt | Teardown") -> None:
        self._awaited.discard(awaited)
        if not self._awaited and not self.joining:
            alarms().clear(self)
            self._join()

    def ring(self) -> None:
        for attempt in self._attempts:
            self._doubt(attempt, f"wasn't confirmed within {self.timeout:g} s")
        self._awaited.clear()
        self._join()

    def _join(self) -> None:
        self.joining = True
        deadline = trio.current_time() + self.timeout
        attempts, self._attempts = self._attempts, []
        for attempt in reversed(attempts):
            attempt.cancel()
            for work in attempt.ledger:
                work.cancel()
            attempt.task.join_by(attempt, deadline)
        for follower in self._followers:
            follower._answered(self)
