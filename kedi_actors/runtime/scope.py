"""An owner scope: Python code in the place of a parent model."""

from collections.abc import AsyncIterator, Iterable
from typing import TYPE_CHECKING

import attrs
import trio

from kedi_actors.actors.mailbox import Inbox, Letter
from kedi_actors.actors.owner import Owner
from kedi_actors.actors.role import Role
from kedi_actors.actors.task import Task
from kedi_actors.errors import ProfileError, StateError
from kedi_actors.runtime.completions import Completions
from kedi_actors.runtime.handle import SubagentTask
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

    def __init__(self, owner: Owner, roles: dict[str, Role]) -> None:
        self._owner, self._host, self._roles = owner, owner.host, roles
        self._inbox = Inbox(owner.mailbox)

    async def start(
        self, profile: str, task: str, *, output_type: object = None, final_schema: object = None
    ) -> SubagentTask:
        """Start a task in a fresh conversation. A refused start costs no budget."""
        self._owner.check_open()
        role, output = self._role(profile, task), output_for(output_type, final_schema)
        started = await self._host.call(self._start, role, task, output, undo=self._owner.disown)
        return SubagentTask(started)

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


def _descendants(role: Role) -> list[Role]:
    found = list(role.children.values())
    for below in found:
        found += [child for child in below.children.values() if child not in found]
    return found
