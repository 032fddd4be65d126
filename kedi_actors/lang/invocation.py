"""One run of a program, as the runtime sees it: a scope of the profile that the program runs as."""

import copy
import math
from typing import TYPE_CHECKING

import attrs

from kedi_actors.actors.mailbox import Reason
from kedi_actors.policy.budgets import Account
from kedi_actors.result import SubagentResult
from kedi_actors.runtime.handle import SubagentTask
from kedi_actors.runtime.owner import Owner, Start, task_of
from kedi_actors.runtime.profiles import ResolvedProfile
from kedi_actors.runtime.queue import RunQueue
from kedi_actors.runtime.run import current_caller
from kedi_actors.runtime.scope import SubagentScope
from kedi_actors.schemas import Output

if TYPE_CHECKING:
    from kedi_actors.lang.resuming import Resuming


class Invocation:
    """Holds each new task back from its model until the program next waits.

    The steps between two waits therefore act as one: however fast the model, input sent straight
    after a start can't find the task finished.
    """

    def __init__(self, scope: SubagentScope, profiles: dict[str, ResolvedProfile]) -> None:
        self._owner, self._host, self._profiles = scope._owner, scope._host, profiles
        self._held = RunQueue(0)
        self._resuming: Resuming | None = None

    def make_resumable(self, key: str) -> None:
        from kedi_actors.lang.resuming import Resuming  # Loads the store.

        # A key mustn't change what the program does, by listing its tasks to its own models.
        self._resuming, self._owner.lists = Resuming(key), False

    def branch(self) -> "Invocation":
        """For steps that run beside others, whose waits mustn't release these steps' tasks."""
        self._release()
        branch = copy.copy(self)
        branch._held = RunQueue(0)
        branch._resuming = self._resuming.branch() if self._resuming else None
        return branch

    async def connect(self, profile: str) -> None:
        """Find a missing model or key, without making a request."""
        await self._host.call(self._profiles[profile].connect, self._host)

    async def start(self, profile: str, prompt: str, output: Output | None) -> SubagentTask:
        """Start a direct child."""
        start = Start(self._profiles[profile], task_of(prompt), output, queue=self._held)
        return await self._start(self._owner, start)

    async def send(self, job: SubagentTask, message: str, interrupt: bool) -> Reason | None:
        """Returns why it was rejected, if it was."""
        if self._resuming and self._resuming.has_received(job.run_id, message):
            return None
        return (await job.send(message, interrupt=interrupt)).reason

    async def ask(self, prompt: str, output: Output | None) -> SubagentResult:
        """Run the scope's own profile, on a root's terms but on the scope's account."""
        owner = self._own_runs()
        assert self._owner.profile
        start = Start(self._profiles[self._owner.profile], task_of(prompt), output)
        try:
            return await self.wait(await self._start(owner, start))
        finally:
            # The scope knows only its own tasks, so it wouldn't stop this one.
            self._host.tell(_cancel_all, owner)

    async def wait(self, job: SubagentTask) -> SubagentResult:
        self._release()
        return await job.wait()

    async def _start(self, owner: Owner, start: Start) -> SubagentTask:
        begin = self._resuming.start if self._resuming else Owner.start
        return SubagentTask(await self._host.call(begin, owner, start), owner)

    def _release(self) -> None:
        self._host.tell(self._held.set_limit, math.inf)
        self._held = RunQueue(0)

    def _own_runs(self) -> Owner:
        scope, caller = self._owner, current_caller.get()
        account = scope.inheritance.account
        assert account and scope.profile
        inheritance = attrs.evolve(
            scope.inheritance,
            account=_OwnRuns(account.run_id, scope.profile, account, None, None, None),
            # The run adds the profile's policy itself, so it starts from what is above the scope.
            ceiling=(caller.job.below() if caller else self._profiles[scope.profile].state).ceiling,
        )
        return attrs.evolve(
            scope,
            inheritance=inheritance,
            profile=None,
            profiles=self._profiles,
            fail_closed=False,
            runs={},
            live={},
            unobserved={},
            retained=None,
        )


def _cancel_all(owner: Owner) -> None:
    for run in list(owner.live):
        run.cancel("its program stopped")


class _OwnRuns(Account):
    """A profile is not its own descendant: its runs are starts only for whoever is above it."""

    def reserve_start(self, child: str) -> None:
        if self.parent and self.parent.parent:
            self.parent.parent.reserve_start(child)
