"""What a program's tasks send it with `send_parent_message`."""

from collections.abc import Awaitable, Callable
from typing import TypeVar, TypeVarTuple

import anyio
import attrs

from kedi_actors.runtime.scope import SubagentScope
from kedi_actors.text import labelled

T = TypeVar("T")
Args = TypeVarTuple("Args")


@attrs.frozen
class TaskMessage:
    task: str
    """The name that the program gave the sender."""
    run_id: str
    subagent: str
    message_id: str
    text: str

    def __str__(self) -> str:
        return labelled(f"message from {self.task}", self.text)


@attrs.define
class Messages:
    """Reads the scope's mailbox while the program waits. Its other steps take no time."""

    _scope: SubagentScope
    _show: Callable[[TaskMessage], object]
    tasks: dict[str, str] = attrs.Factory(dict)
    """The program's name for each run id."""

    async def during(self, wait: Callable[[*Args], Awaitable[T]], *args: *Args) -> T:
        """Show each message that comes before `wait` returns or fails."""
        if not self.tasks:
            return await wait(*args)
        try:
            # AnyIO, because a program runs on its caller's loop, which may be asyncio's.
            async with anyio.create_task_group() as group:
                group.start_soon(self._keep_reading)
                result = await wait(*args)
                group.cancel_scope.cancel()
        except BaseExceptionGroup as errors:
            error = errors.exceptions[0]
        else:
            await self._read(wait=False)
            return result
        if isinstance(error, Exception):
            await self._read(wait=False)  # A task's last words may say why it failed.
        raise error

    async def _keep_reading(self) -> None:
        while await self._read(wait=True):
            pass

    async def _read(self, *, wait: bool) -> bool:
        received = await self._scope.receive_messages(wait=wait)
        for each in received:
            task = self.tasks[each.sender_id]
            self._show(
                TaskMessage(task, each.sender_id, each.subagent, each.message_id, each.message)
            )
        return bool(received)
