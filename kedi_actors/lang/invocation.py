"""One run of a program, as the runtime sees it: a scope of the profile that the program runs as."""

import attrs
import trio

from kedi_actors.actors.owner import Owner
from kedi_actors.actors.role import Role
from kedi_actors.actors.task import SubagentResult
from kedi_actors.policy.budgets import Account
from kedi_actors.port import Answer, Port
from kedi_actors.runtime.handle import SubagentTask
from kedi_actors.runtime.scope import SubagentScope
from kedi_actors.schemas import Output


class Invocation:
    """Holds each new task back from its model until the program next waits.

    The steps between two waits therefore act as one: however fast the model, input sent straight
    after a start can't find the task finished.
    """

    def __init__(self, scope: SubagentScope, roles: dict[str, Role]) -> None:
        self._owner, self._host, self._roles = scope._owner, scope._host, roles
        self._waiting = trio.Event()

    async def connect(self, profile: str) -> None:
        """Find a missing model or key, without making a request."""
        await self._host.call(self._roles[profile].driver, self._host)

    async def start(self, profile: str, prompt: str, output: Output | None) -> SubagentTask:
        """Start a direct child."""
        role, waiting = self._roles[profile], self._waiting
        driver = await self._host.call(role.driver, self._host)

        async def held(port: Port) -> Answer:
            await waiting.wait()
            return await driver(port)

        role = attrs.evolve(role, connected=(self._host, held))
        return SubagentTask(await self._host.call(self._owner.start, role, prompt, output))

    async def ask(self, prompt: str, output: Output | None) -> SubagentResult:
        """Run the scope's own profile, on a root's terms but on the scope's account."""
        owner = self._own_runs()
        assert self._owner.profile
        role = self._roles[self._owner.profile]
        try:
            task = await self._host.call(owner.start, role, prompt, output)
            return await self.wait(SubagentTask(task))
        finally:
            # The scope knows only its own tasks, so it wouldn't stop this one.
            self._host.tell(_cancel_all, owner)

    async def wait(self, job: SubagentTask) -> SubagentResult:
        self._host.tell(self._waiting.set)
        self._waiting = trio.Event()
        return await job.wait()

    def _own_runs(self) -> Owner:
        scope = self._owner
        assert scope.account and scope.profile
        commons = self._roles[scope.profile].commons
        return Owner(
            host=scope.host,
            nursery=scope.nursery,
            attempt=scope.attempt,
            run_id=scope.run_id,
            profile=None,
            roles=self._roles,
            account=_OwnRuns(scope.account.run_id, scope.profile, scope.account, None, None, None),
            # The run adds the profile's policy itself, so it starts from what is above the scope.
            ceiling=scope.attempt.task.ceiling if scope.attempt else commons.ceiling,
            mailbox=scope.mailbox,
            archive=scope.archive,
            key=scope.key,
            fail_closed=False,
        )


def _cancel_all(owner: Owner) -> None:
    for task in list(owner.live):
        task.cancel("its program stopped")


class _OwnRuns(Account):
    """A profile is not its own descendant: its runs are starts only for whoever is above it."""

    def reserve_start(self, child: str) -> None:
        if self.parent and self.parent.parent:
            self.parent.parent.reserve_start(child)
