"""Teardown: stopping an attempt and everything below it, in two bounded phases.

The whole subtree is fenced in one step, before anything else can run. Then:

1. Backends that have their own way to stop are asked to. Tools are cancelled at once.
2. All other work is cancelled, and each task waits for its attempt's ledger to empty. What misses
   the bound is forced to end, if it can be, and then gets one more.

The subtree shares one deadline per phase, so depth costs no time. The task at the top keeps it.
With no native stop to wait for, which is the usual case, both phases begin within the call that
asked for the teardown.
"""

from collections.abc import Collection
from typing import Protocol

import attrs
import trio

from kedi_actors.actors.attempt import Attempt
from kedi_actors.bridge.ledger import Work
from kedi_actors.errors import describe
from kedi_actors.loop.attempt_view import Stop


class Member(Protocol):
    """A task, as a teardown knows it."""

    @property
    def name(self) -> str: ...
    @property
    def attempt(self) -> Attempt: ...
    @property
    def covered(self) -> Collection["Member"]: ...
    @property
    def teardown(self) -> "Teardown | None": ...

    def fence(self, teardown: "Teardown", cause: str, is_top: bool) -> None: ...
    def end_with_parent(self, why: str) -> None: ...
    def explain_timeout(self, report: str) -> None: ...
    def begin_join(self) -> None: ...
    def set_timer(self) -> None: ...
    def settle(self) -> None: ...


@attrs.define(eq=False)
class Teardown:
    _top: Member
    _timeout: float
    deadline: float = 0
    joining: bool = False
    _extended: bool = False
    _members: list[Member] = attrs.Factory(list)
    """Parents before their children."""
    _awaited: "set[Member | Teardown]" = attrs.Factory(set)
    """Native stops that haven't answered, and first phases that were already under way below."""
    _followers: tuple["Teardown", ...] = ()

    @classmethod
    def begin(cls, top: Member, cause: str, timeout: float) -> None:
        self = cls(top, timeout)
        self._fence(cause)
        if self._awaited:
            self._begin_phase()
        else:
            self._join()

    def on_deadline(self) -> None:
        if not self.joining:
            for member in self._members:
                self._doubt(member, f"wasn't confirmed within {self._timeout:g} s")
            self._awaited.clear()
            self._join()
        elif not self._extended and _force(self._top):
            self._extended = True
            self._begin_phase()
        else:
            self._top.settle()

    def wait_for_another(self) -> None:
        """Other teardowns have just begun below, and both of their phases may be needed."""
        self._extended, self.deadline = True, trio.current_time() + 2 * self._timeout
        self._top.set_timer()

    def _begin_phase(self) -> None:
        self.deadline = trio.current_time() + self._timeout
        self._top.set_timer()

    def _fence(self, cause: str) -> None:
        top = self._top
        below = f"{top.name}, above it, was stopped" if top.covered else cause
        pending = [top]
        while pending:
            member = pending.pop()
            if other := member.teardown:  # It keeps its own deadlines.
                if other is not self and not other.joining:
                    self._awaited.add(other)
                    other._followers += (self,)
                continue
            member.fence(self, cause if member is top else below, member is top)
            self._members.append(member)
            attempt = member.attempt
            if stop := attempt.stop:
                self._awaited.add(member)
                line = attempt.ledger.begin("the native stop")
                attempt.spawn(self._stop_natively, member, stop, line)
                attempt.cancel_calls()
            else:
                attempt.cancel()
            for child in member.covered:
                child.end_with_parent(below)
                pending.append(child)

    @trio.lowlevel.enable_ki_protection
    async def _stop_natively(self, member: Member, stop: Stop, line: Work) -> None:
        try:
            if report := await stop():
                member.explain_timeout(report)
        except BaseException as error:  # Even a leaked asyncio.CancelledError.
            self._doubt(member, f"failed with {describe(error)}")
        self._answered(member)
        line.end()

    def _doubt(self, member: Member, problem: str) -> None:
        if member in self._awaited:
            member.attempt.unconfirmed += (f"the native stop of {member.name} {problem}",)

    def _answered(self, awaited: "Member | Teardown") -> None:
        self._awaited.discard(awaited)
        if not self._awaited and not self.joining:
            self._join()

    def _join(self) -> None:
        self.joining = True
        members, self._members = self._members, []
        self.deadline = trio.current_time() + self._timeout
        for member in reversed(members):
            if member.teardown is self:  # An ancestor's shorter bound may have passed already.
                member.attempt.cancel()
                for work in member.attempt.ledger:
                    work.cancel()
                member.begin_join()
        if self._top.teardown is self:
            self._top.set_timer()
        for follower in self._followers:
            follower._answered(self)


def _force(member: Member) -> bool:
    below = [_force(child) for child in member.covered]
    return member.attempt.force() or any(below)
