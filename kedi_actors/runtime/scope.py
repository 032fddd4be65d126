"""An owner scope: Python code in the place of a parent model."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import attrs
import trio

from kedi_actors.actors.attempt import current_attempt
from kedi_actors.actors.confinement import confine
from kedi_actors.actors.mailbox import Inbox, Letter, Mailbox
from kedi_actors.actors.owner import Owner
from kedi_actors.actors.role import Commons, Role
from kedi_actors.actors.task import Task, new_run_id
from kedi_actors.bridge.host import Host
from kedi_actors.errors import KediError, ProfileError, StateError, UnobservedWork
from kedi_actors.events import Emitter, RunState
from kedi_actors.policy.budgets import Account
from kedi_actors.runtime.completions import Completions
from kedi_actors.runtime.handle import SubagentTask
from kedi_actors.runtime.leases import lease
from kedi_actors.schemas import Output, output_for

if TYPE_CHECKING:
    from kedi_actors.actors.archive import Archive


@attrs.frozen
class SubagentMessage:
    """What a child sent with `send_parent_message`."""

    message_id: str
    sender_id: str
    subagent: str
    message: str


class SubagentScope:
    """Starts tasks and owns them. None of them outlives its `async with` block."""

    def __init__(
        self,
        host: Host,
        commons: Commons,
        parent: Role | None,
        roles: dict[str, Role],
        key: str | None,
        fail_closed: bool,
    ) -> None:
        self._host, self._parent, self._roles = host, parent, roles
        self._commons, self._key, self._fail_closed = commons, key, fail_closed
        self._ending: RunState = "cancelled"
        self._problem: KediError | None = None
        """What to raise if the body of the block raises nothing."""

    async def start(
        self, profile: str, task: str, *, output_type: object = None, final_schema: object = None
    ) -> SubagentTask:
        """Start a task in a fresh conversation. A refused start costs no budget."""
        self._owner.check_open()
        role, output = self._role(profile, task), output_for(output_type, final_schema)
        return SubagentTask(await self._host.call(self._start, role, task, output))

    def tasks(self) -> list[SubagentTask]:
        """This scope's tasks, oldest first, after any that were stored under its owner key."""
        self._owner.check_open()
        return [SubagentTask(task) for task in list(self._owner.tasks.values())]

    async def restore(self, run_id: str) -> SubagentTask:
        """Take back a finished run from the state file, to read its outcome or follow it up."""
        owner = self._owner
        owner.check_open()
        if owner.archive is None:
            raise StateError("There is no state file to restore from. Set subagent_state_path.")
        return SubagentTask(await self._host.call(self._restore, owner.archive, run_id))

    async def receive_messages(self, *, wait: bool = False) -> list[SubagentMessage]:
        """Take the messages that children have sent.

        With `wait`, block until there is one, or return `[]` once no child is live.
        """
        self._owner.check_open()
        letters: list[Letter] = []
        try:
            await self._host.call(self._take, letters, wait)
        except BaseException:  # From asyncio, cancellation can land after they were taken.
            self._host.tell(self._inbox.put_back, [letter.id for letter in letters])
            raise
        self._host.tell(self._inbox.confirm, [letter.id for letter in letters])
        return [
            SubagentMessage(letter.id, letter.child.run_id, letter.child.subagent, letter.text)
            for letter in letters
            if letter.child
        ]

    def as_completed(self, jobs: Iterable[SubagentTask]) -> AsyncIterator[SubagentTask]:
        """Yield these handles in the order that they end. Leaving early cancels nothing."""
        self._owner.check_open()
        if not isinstance(jobs, Iterable):
            raise ProfileError(f"as_completed takes a list of handles, not {jobs!r}.")
        jobs = list(jobs)
        for job in jobs:
            if not isinstance(job, SubagentTask) or job._owner is not self._owner:
                raise ProfileError(f"as_completed takes this scope's own handles, not {job!r}.")
        return Completions(self._owner, self._inbox, jobs)

    def _role(self, profile: str, task: str) -> Role:
        owner = self._owner
        if isinstance(profile, str) and profile not in owner.roles:
            if profile in self._roles:
                raise ProfileError(
                    f"{profile!r} is not a subagent of {owner.profile!r}. Add it to that profile's "
                    "subagents, or open the scope with no parent to start it as a root."
                )
            if isinstance(task, str) and task in owner.roles:
                raise ProfileError(f"Give the profile, {task!r}, first and its task second.")
        return owner.role(profile)

    async def _start(self, role: Role, task: str, output: Output | None) -> Task:
        # A key missing further down is found now, and not once the models above it have been paid.
        for below in _descendants(role):
            await below.driver(self._host)
        return await self._owner.start(role, task, output)

    async def _restore(self, archive: "Archive", run_id: str) -> Task:
        await trio.lowlevel.checkpoint()
        tasks = self._owner.tasks
        if isinstance(run_id, str) and run_id in tasks:
            return tasks[run_id]
        task = await archive.restore(self._owner, run_id)
        return tasks.setdefault(run_id, task)

    async def _take(self, letters: list[Letter], wait: bool) -> None:
        await trio.lowlevel.checkpoint()
        while wait and self._owner.live and not self._inbox.has_unread:
            await self._inbox.news()
        letters += self._inbox.take()

    @asynccontextmanager
    async def _open(self) -> AsyncIterator["SubagentScope"]:
        """The application's side of the block."""
        async with self._host.enter(self._at_home()):
            try:
                yield self
            except Exception:
                self._ending = "failed"
                raise
            self._ending = "completed"
        if self._problem:
            raise self._problem

    @asynccontextmanager
    @trio.lowlevel.enable_ki_protection
    async def _at_home(self) -> AsyncIterator[None]:
        """Trio's side of the block."""
        async with lease(self._commons, self._host) as archive:
            try:
                async with self._own_tasks(archive):
                    yield
            finally:
                if archive:
                    await self._store_endings(archive)

    async def _store_endings(self, archive: "Archive") -> None:
        # Shielded so that a cancelled scope's tasks are stored as cancelled, and not as lost.
        with trio.CancelScope(shield=True):
            try:
                await archive.flush()
            except StateError as error:
                self._problem = error

    @asynccontextmanager
    @trio.lowlevel.enable_ki_protection
    async def _own_tasks(self, archive: "Archive | None") -> AsyncIterator[None]:
        attempt, parent = current_attempt.get(), self._parent
        if attempt:
            attempt.fence.check()
        above = attempt.task if attempt else None
        run_id, account = (above.run_id, above.account) if above else (None, None)
        ceiling = above.ceiling if above else self._commons.ceiling
        emitter = Emitter(new_run_id(), run_id, "host", parent.profile.name if parent else "")
        if parent:  # Then the scope is itself a run of that profile, with Python as its model.
            profile, run_id = parent.profile, emitter.run_id
            budget = parent.as_root.budget
            account = Account(run_id, profile.name, account, profile.max_agents, None, budget)
            ceiling = confine(ceiling, profile)
            emitter.run("started")
        mailbox, failure = Mailbox(emitter), None
        self._inbox = Inbox(mailbox)
        try:
            async with trio.open_nursery() as nursery:
                owner = self._owner = Owner(
                    host=self._host,
                    nursery=nursery,
                    attempt=attempt,
                    run_id=run_id,
                    profile=parent.profile.name if parent else None,
                    roles=parent.children if parent else self._roles,
                    account=account,
                    ceiling=ceiling,
                    mailbox=mailbox,
                    archive=archive,
                    key=self._key,
                )
                try:
                    owner.tasks |= await owner.stored_under(owner.profile, owner.roles)
                    yield
                except BaseException as error:  # Kept from the nursery, which would wrap it.
                    failure = error
                self._close()
        finally:
            if parent and account:
                emitter.run(self._ending, account.usage)
        if failure:
            raise failure

    def _close(self) -> None:
        owner = self._owner
        superseded = owner.attempt is not None and owner.attempt.fence.cause is not None
        strict = self._ending == "completed" and self._fail_closed and not superseded
        if strict and (unobserved := owner.unobserved()):
            self._ending = "failed"
            self._problem = UnobservedWork(
                f"The scope ended without waiting for {unobserved}. Await wait() on every "
                "handle, also after cancel(), or open the scope with fail_closed=False."
            )
        owner.closed = True
        for task in list(owner.live):
            task.cancel("its scope closed")
        owner.mailbox.close()


def _descendants(role: Role) -> list[Role]:
    found = list(role.children.values())
    for below in found:
        found += [child for child in below.children.values() if child not in found]
    return found
