"""The handle on one task."""

from collections.abc import Awaitable, Callable
from functools import partial

import trio

from kedi_actors.actors.lifecycle import Status
from kedi_actors.actors.mailbox import Receipt
from kedi_actors.errors import KediError, SubagentError
from kedi_actors.loop.stream import Deltas, TextStream
from kedi_actors.result import SubagentResult
from kedi_actors.runtime.commits import commit_if_quick, once_kept
from kedi_actors.runtime.owner import Owner, Start, task_of
from kedi_actors.runtime.run import Run, current_caller, reader_of
from kedi_actors.schemas import Output, output_for
from kedi_actors.transcript import Content, Input, Transcript
from kedi_actors.usage import Usage


class SubagentTask:
    """A running or finished task. Its methods work only inside the scope that started it."""

    __slots__ = ("_owner", "_run")

    def __init__(self, run: Run, owner: Owner) -> None:
        self._run, self._owner = run, owner

    def __repr__(self) -> str:
        return f"<SubagentTask {self._run.name}, {self.status}>"

    def __eq__(self, other: object) -> bool:
        return type(other) is SubagentTask and other._run is self._run

    def __hash__(self) -> int:
        return hash(self._run)

    @property
    def run_id(self) -> str:
        return self._run.run_id

    @property
    def task_id(self) -> str:
        """The same as `run_id`."""
        return self.run_id

    @property
    def subagent(self) -> str:
        return self._run.subagent

    @property
    def status(self) -> Status:
        return self._run.status

    @property
    def revision(self) -> int:
        """0 at first, and one more after each accepted interrupt."""
        return self._run.revision

    @property
    def transcript(self) -> Transcript:
        """Its conversation as it is now, with any earlier and later runs but another owner's."""
        return self._owner.transcript(self._run.conversation)

    @property
    def usage(self) -> Usage:
        """What the run and its descendants have used so far."""
        return self._run.usage

    async def send(
        self, message: Content, *, interrupt: bool = False, keep_children: bool = False
    ) -> Receipt:
        """Queue input for the model's next request, and return once it's admitted or rejected.

        With `interrupt`, the current attempt and all below it are fenced before this returns. The
        conversation goes on once they have stopped, with every finished tool result kept. With
        `keep_children`, the children that its model started run on, and the replacement owns them.
        """
        self._owner.check_open()
        return await self._owner.host.call(self._send, message, interrupt, keep_children)

    async def wrap_up(self, *, interrupt: bool = False) -> Receipt:
        """Make the model's next request its last, and ask it for the best answer that it has.

        Running tools are left to finish, unless `interrupt` stops them as it does in `send`.
        """
        self._owner.check_open()
        return await self._owner.host.call(self._wrap_up, interrupt)

    def stream(self) -> Deltas:
        """With `async for`, its reply text as it's generated, until it ends. See `TextDelta`."""
        self._owner.check_open()
        return reader_of(self._run.stream, self._owner.host)

    async def wait(self) -> SubagentResult:
        """Return the final result or raise the failure, the same every time.

        Cancelling this wait doesn't cancel the task. With stored state, the outcome is on disk
        first, or else this raises `StateError`.
        """
        self._owner.check_open()
        run, host = self._run, self._owner.host
        if self._called_from_inside():
            raise SubagentError(f"A tool of {run.name} can't wait for it to end.", run.run_id)
        await host.call(run.wait)
        host.tell(self._owner.observe, run.run_id)
        if stored := self._owner.stored:
            await host.call(stored.saved, run)
        if isinstance(run.outcome, KediError):
            raise run.outcome.with_traceback(None)
        assert run.outcome
        return run.outcome

    async def cancel(self) -> bool:
        """Stop the task and all below it. True if this call is what ended it.

        Returns once the teardown is over, unless it's called from inside the task. `wait()` then
        raises `SubagentCancelled`, or `CleanupTimeout` if something wouldn't stop.
        """
        self._owner.check_open()
        return await self._owner.host.call(self._cancel)

    async def follow_up(
        self,
        task: Content,
        *,
        output_type: object = None,
        final_schema: object = None,
        deps: object = None,
    ) -> "SubagentTask":
        """Start a new run in this one's conversation, if this is its latest completed run."""
        return await self._start(task_of(task), output_for(output_type, final_schema), deps, False)

    async def resume(
        self, message: Content | None = None, *, deps: object = None
    ) -> "SubagentTask":
        """Go on from a run that was cancelled, failed, timed out or was lost, in a new one.

        That has the same result type, and limits and a deadline of its own. It counts as a start,
        and stays pending for as long as any straggler of this run is still at work. A run that was
        lost from a database comes back with its children, and with the limits and time it had left.
        """
        run = self._run
        output = run.output or output_for(None, run.stored_schema)
        return await self._start(None if message is None else task_of(message), output, deps, True)

    async def _start(
        self, task: Input | None, output: Output | None, deps: object, resuming: bool
    ) -> "SubagentTask":
        run, owner = self._run, self._owner
        owner.check_open()
        deps, stream = run.deps if deps is None else deps, run.stream and TextStream()
        start = Start(run.profile, task, output, run, resuming, deps=deps, stream=stream)
        begin: Callable[[Start], Awaitable[Run]] = owner.start_for_code
        if resuming and isinstance(run.outcome, KediError) and run.profile.state.database:
            from kedi_actors.runtime.shared.recovery import resume

            begin = partial(resume, owner)
        return SubagentTask(await owner.host.call(begin, start, undo=owner.disown), owner)

    async def _send(self, message: Content, interrupt: bool, keep_children: bool) -> Receipt:
        await trio.lowlevel.checkpoint_if_cancelled()
        caller = current_caller.get()
        behind = caller.fence if caller else None
        receipt = self._run.reference.send(
            message, behind, interrupt=interrupt, keep_children=keep_children
        )
        return await once_kept(receipt, self._run.conversation)

    async def _wrap_up(self, interrupt: bool) -> Receipt:
        await trio.lowlevel.checkpoint_if_cancelled()
        caller = current_caller.get()
        receipt = self._run.wrap_up(caller.fence if caller else None, interrupt)
        return await once_kept(receipt, self._run.conversation)

    async def _cancel(self) -> bool:
        await trio.lowlevel.checkpoint_if_cancelled()
        run, caller = self._run, current_caller.get()
        superseded = caller is not None and caller.fence.cause is not None
        first = not superseded and run.cancel("its owner asked for that")
        if superseded or self._called_from_inside():
            await trio.lowlevel.cancel_shielded_checkpoint()
        else:
            await run.wait()
            await commit_if_quick(run.conversation)
        return first

    def _called_from_inside(self) -> bool:
        caller = current_caller.get()
        return caller is not None and self._run.run_id in caller.job.below().ancestors
