"""One run of a program, as the runtime sees it: a scope of the profile that the program runs as."""

import copy
import math

import attrs

from kedi_actors.policy.budgets import Account
from kedi_actors.result import SubagentResult
from kedi_actors.runtime.handle import SubagentTask
from kedi_actors.runtime.owner import Owner, Start, task_of
from kedi_actors.runtime.profiles import ResolvedProfile
from kedi_actors.runtime.queue import RunQueue
from kedi_actors.runtime.run import current_caller
from kedi_actors.runtime.scope import SubagentScope
from kedi_actors.schemas import Output


class Invocation:
    """Holds each new task back from its model until the program next waits.

    The steps between two waits therefore act as one: however fast the model, input sent straight
    after a start can't find the task finished.
    """

    def __init__(self, scope: SubagentScope, profiles: dict[str, ResolvedProfile]) -> None:
        self._owner, self._host, self._profiles = scope._owner, scope._host, profiles
        self._held = RunQueue(0)

    def branch(self) -> "Invocation":
        """For steps that run beside others, whose waits mustn't release these steps' tasks."""
        self._release()
        branch = copy.copy(self)
        branch._held = RunQueue(0)
        return branch

    async def connect(self, profile: str) -> None:
        """Find a missing model or key, without making a request."""
        await self._host.call(self._profiles[profile].connect, self._host)

    async def start(self, profile: str, prompt: str, output: Output | None) -> SubagentTask:
        """Start a direct child."""
        start = Start(self._profiles[profile], task_of(prompt), output, queue=self._held)
        return SubagentTask(await self._host.call(self._owner.start, start), self._owner)

    async def ask(self, prompt: str, output: Output | None) -> SubagentResult:
        """Run the scope's own profile, on a root's terms but on the scope's account."""
        owner = self._own_runs()
        assert self._owner.profile
        start = Start(self._profiles[self._owner.profile], task_of(prompt), output)
        try:
            return await self.wait(SubagentTask(await self._host.call(owner.start, start), owner))
        finally:
            # The scope knows only its own tasks, so it wouldn't stop this one.
            self._host.tell(_cancel_all, owner)

    async def wait(self, job: SubagentTask) -> SubagentResult:
        self._release()
        return await job.wait()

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
