"""The handle on one task."""

import functools

import trio

from kedi_actors.actors.attempt import current_attempt
from kedi_actors.actors.lifecycle import State, Status
from kedi_actors.actors.mailbox import Receipt
from kedi_actors.actors.task import SubagentResult, Task
from kedi_actors.errors import KediError, StateError, SubagentError
from kedi_actors.schemas import output_for


class SubagentTask:
    """A running or finished task. Its methods work only inside the scope that started it."""

    __slots__ = ("_owner", "_task")

    def __init__(self, task: Task) -> None:
        self._task, self._owner = task, task.owner

    def __repr__(self) -> str:
        return f"<SubagentTask {self._task}, {self.status}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SubagentTask) and other._task is self._task

    def __hash__(self) -> int:
        return hash(self._task)

    @property
    def run_id(self) -> str:
        return self._task.run_id

    @property
    def task_id(self) -> str:
        """The same as `run_id`."""
        return self._task.run_id

    @property
    def subagent(self) -> str:
        return self._task.role.profile.name

    @property
    def status(self) -> Status:
        return self._task.status

    @property
    def revision(self) -> int:
        """0 at first, and one more after each accepted interrupt."""
        return self._task.revision

    async def send(self, message: str, *, interrupt: bool = False) -> Receipt:
        """Queue input for the model's next request, and return once it's admitted or rejected.

        With `interrupt`, the current attempt and all below it are fenced before this returns. The
        conversation goes on once they have stopped, with every finished tool result kept.
        """
        self._owner.check_open()
        return await self._owner.host.call(self._send, message, interrupt)

    async def wait(self) -> SubagentResult:
        """Return the final result or raise the failure, the same every time.

        Cancelling this wait doesn't cancel the task. With a state file, the outcome is on disk
        first, or else this raises `StateError`.
        """
        self._owner.check_open()
        task, host = self._task, self._owner.host
        if self._called_from_inside():
            raise SubagentError(f"A tool of {task} can't wait for it to end.", task.run_id)
        await host.call(task.done.wait)
        try:
            if archive := self._owner.archive:
                await host.call(archive.saved, task)
        except StateError:
            host.tell(self._owner.observe, task)
            raise
        host.tell(self._owner.observe, task)
        if isinstance(task.outcome, KediError):
            raise task.outcome.with_traceback(None)
        assert task.outcome
        return task.outcome

    async def cancel(self) -> bool:
        """Stop the task and all below it. True if this call is what ended it.

        Returns once the teardown is over, unless it's called from inside the task. `wait()` then
        raises `SubagentCancelled`, or `CleanupTimeout` if something wouldn't stop.
        """
        self._owner.check_open()
        return await self._owner.host.call(self._cancel)

    async def follow_up(
        self, task: str, *, output_type: object = None, final_schema: object = None
    ) -> "SubagentTask":
        """Start a new run in this one's conversation, if this is its latest completed run."""
        owner, earlier = self._owner, self._task
        owner.check_open()
        output = output_for(output_type, final_schema)
        start = functools.partial(owner.start, earlier.role, task, output, earlier)
        return SubagentTask(await owner.host.call(start, undo=owner.disown))

    async def _send(self, message: str, interrupt: bool) -> Receipt:
        await trio.lowlevel.checkpoint_if_cancelled()
        caller = current_attempt.get()
        reference = self._task.mailbox.reference(caller.fence if caller else None)
        receipt = reference.send(message, interrupt=interrupt)
        await trio.lowlevel.cancel_shielded_checkpoint()
        return receipt

    async def _cancel(self) -> bool:
        await trio.lowlevel.checkpoint_if_cancelled()
        task, caller = self._task, current_attempt.get()
        superseded = caller is not None and caller.fence.cause is not None
        first = not superseded and task.cancel("its owner asked for that")
        if self._called_from_inside() or task.state not in (State.ENDING, State.ENDED):
            await trio.lowlevel.cancel_shielded_checkpoint()
        else:
            await task.done.wait()
        return first

    def _called_from_inside(self) -> bool:
        caller = current_attempt.get()
        return caller is not None and any(a.task is self._task for a in caller.lineage())
