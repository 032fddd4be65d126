"""The archive: the actor that keeps the state file up to date.

Tasks only mark themselves as changed. One write at a time, in a thread, takes all that has changed
since the last one began, so the busier the runtime, the more each write carries.
"""

import weakref
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import attrs
import trio

from kedi_actors.actors import stored
from kedi_actors.actors.conversation import Conversation
from kedi_actors.actors.owner import Owner
from kedi_actors.actors.role import Role
from kedi_actors.actors.task import Task
from kedi_actors.errors import StateError, SubagentError
from kedi_actors.log import logger
from kedi_actors.store.file import StateFile
from kedi_actors.store.keys import key_below
from kedi_actors.store.records import ConversationRecord, RunRecord

T = TypeVar("T")

LINGER_SECONDS = 0.02
"""How long a write that nobody is waiting for gathers more changes."""


@attrs.define
class _Batch:
    tasks: dict[Task, None] = attrs.Factory(dict)
    begun: trio.Event = attrs.Factory(trio.Event)
    awaited: trio.Event = attrs.Factory(trio.Event)
    written: trio.Event = attrs.Factory(trio.Event)
    error: StateError | None = None

    async def wait(self) -> None:
        self.begun.set()
        self.awaited.set()
        await self.written.wait()
        if self.error:
            raise StateError(str(self.error)) from self.error.__cause__


class Archive:
    def __init__(self, path: Path) -> None:
        self._file = StateFile(path)
        self._conversations = weakref.WeakValueDictionary[str, Conversation]()
        """Those in use, so that two scopes can't continue one conversation in two ways."""
        self._next, self._writing = _Batch(), _Batch()
        self._refused = weakref.WeakKeyDictionary[Task, str]()

    def note(self, task: Task) -> None:
        """`task` has started or ended."""
        self._conversations[task.conversation.id] = task.conversation
        self._next.tasks[task] = None
        self._next.begun.set()

    async def saved(self, task: Task) -> None:
        """Return once the file has `task` as it is now, or raise `StateError`."""
        for batch in (self._next, self._writing):
            if task in batch.tasks:
                await batch.wait()
                break
        if problem := self._refused.get(task):
            raise StateError(problem)

    async def flush(self) -> None:
        for batch in (self._next, self._writing):
            if batch.tasks:
                return await batch.wait()
        return None

    async def owned_by(
        self, owner: Owner, parent: str | None, roles: dict[str, Role]
    ) -> dict[str, Task]:
        """The finished runs that `parent` has under this owner's key, of profiles it still has."""
        unwritten = (*self._next.tasks, *self._writing.tasks)
        if any((task.owner.profile, task.owner.key) == (parent, owner.key) for task in unwritten):
            await self.flush()
        return {
            run.run_id: self._revive(owner, roles[record.subagent], record, run)
            for record in self._file.conversations()
            if (record.parent, record.owner) == (parent, owner.key) and record.subagent in roles
            for run in record.runs
            if not run.in_flight
        }

    async def restore(self, owner: Owner, run_id: str) -> Task:
        await self.flush()
        keys = (None, owner.key, key_below(owner.key))
        for record in self._file.conversations():
            if record.parent == owner.profile and record.owner in keys:
                for run in record.runs:
                    if run.run_id == run_id and not run.in_flight:
                        return self._revive(owner, owner.role(record.subagent), record, run)
        raise SubagentError(
            f"not_authorized: {run_id!r} is not a finished run stored for this scope's parent and "
            "owner. Open the scope as the one that started it was opened. Old runs also expire."
        )

    def _revive(self, owner: Owner, role: Role, record: ConversationRecord, run: RunRecord) -> Task:
        conversation = self._conversations.get(record.id) or stored.conversation_from(record, role)
        self._conversations[record.id] = conversation
        return stored.task_from(run, owner, role, conversation)

    async def serve(self, started: Callable[["Archive"], None]) -> None:
        try:
            await _in_thread(self._file.open)
            started(self)
            while True:
                await self._next.begun.wait()
                with trio.move_on_after(LINGER_SECONDS):
                    await self._next.awaited.wait()
                self._writing, self._next = self._next, _Batch()
                await self._write(self._writing)
        finally:
            self._file.close()
            for batch in (self._next, self._writing):
                if not batch.written.is_set():
                    batch.error = StateError("The state file was closed before this was stored.")
                    batch.written.set()

    async def _write(self, batch: _Batch) -> None:
        changes = [stored.change_for(task) for task in batch.tasks]
        try:
            refused = await _in_thread(lambda: self._file.apply(changes))
        except StateError as error:
            batch.error = error
            logger.error("%s", error)
            # They go with the next write, which waits for a reason rather than spin on a full disk.
            self._next.tasks = batch.tasks | self._next.tasks
        else:
            for task in batch.tasks:
                if problem := refused.get(task.run_id):
                    logger.error("%s", problem)
                    self._refused.setdefault(_waited_for(task), str(problem))
        batch.tasks = {}
        batch.written.set()


def _waited_for(task: Task) -> Task:
    """The task itself, or if a model started it, the nearest above that code has a handle on."""
    while (above := task.owner.attempt) and above.owner is task.owner:
        task = above.task
    return task


async def _in_thread(fn: Callable[[], T]) -> T:
    # With its own limiter, so that the application's threads can't keep a result off the disk.
    return await trio.to_thread.run_sync(fn, limiter=trio.CapacityLimiter(1))
