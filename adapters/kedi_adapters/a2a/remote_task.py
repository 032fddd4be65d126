"""One message to a remote agent, and the task that it starts there. This runs on asyncio."""

import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Sequence
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, Self, cast

import anyio
import attrs
import httpx2
from a2a import types
from a2a.client import A2AClientError, Client
from a2a.types import TaskState
from a2a.utils.errors import A2AError, TaskNotCancelableError, TaskNotFoundError

ENDED = {
    TaskState.TASK_STATE_COMPLETED,
    TaskState.TASK_STATE_FAILED,
    TaskState.TASK_STATE_REJECTED,
    TaskState.TASK_STATE_CANCELED,
}
AT_REST = ENDED | {TaskState.TASK_STATE_INPUT_REQUIRED, TaskState.TASK_STATE_AUTH_REQUIRED}
FIRST_POLL_SECONDS, LAST_POLL_SECONDS = 0.02, 1.0
RETRY_SECONDS = (0.5, 1, 2)


@attrs.frozen
class Bookmark:
    """Where a conversation is on the agent's side. It's kept as the conversation's session."""

    context_id: str | None = None
    task_id: str | None = None
    """A task that may be running, or whose answer the transcript doesn't have yet."""
    input_id: str | None = None
    """The last input that this task was given."""

    @classmethod
    def read(cls, session: Any) -> Self:
        return cls(**session) if isinstance(session, dict) else cls(session)

    @property
    def session(self) -> Any:
        return attrs.asdict(self) if self.task_id else self.context_id


class RemoteTask:
    def __init__(self, client: Client, bookmark: Bookmark, save: Callable[[Any], None]) -> None:
        self._client, self.bookmark, self._save = client, bookmark, save
        self.task = types.Task()
        """As last heard of. A plain message in reply counts as a completed task."""
        self._named = anyio.Event()
        self._lost = False

    async def take_up(self, *, cancel: bool) -> None:
        """Return when the bookmark's task, which an earlier run started, is no longer at work."""
        self.task.id = self.bookmark.task_id or ""
        self._named.set()
        try:
            await self._poll()
            if cancel:
                with suppress(A2AError):  # Then it's waited for.
                    await self.cancel()
            await self._poll_until(AT_REST)
        except A2AError as error:
            if isinstance(error, A2AClientError) and (_may_pass(error) or _lacks_a_key(error)):
                raise
            self.task = types.Task()  # The agent has forgotten it, or never tells of its tasks.

    def forget(self) -> None:
        """No later run need come back to this task."""
        self._mark(Bookmark(self.bookmark.context_id))

    async def run(self, texts: Sequence[str], input_id: str | None) -> None:
        """Send the message, once, and return when the task has ended or needs something."""
        self.bookmark = attrs.evolve(self.bookmark, input_id=input_id)
        message = types.Message(
            message_id=str(uuid.uuid4()),
            context_id=self.bookmark.context_id,
            role=types.Role.ROLE_USER,
            parts=[types.Part(text=text) for text in texts],
        )
        events = self._client.send_message(types.SendMessageRequest(message=message))
        try:
            async with aclosing(cast(AsyncGenerator[types.StreamResponse], events)) as stream:
                async for event in stream:
                    self._hear(event)
                    if self.task.status.state in AT_REST:
                        break
            if not self.task.id and self.task.status.state not in AT_REST:
                raise A2AClientError("it replied with neither a message nor a task")
        except A2AClientError as error:
            if not self.task.id:
                self._lost = _may_have_arrived(error)
                raise
            if not _may_pass(error):  # Otherwise only the stream has broken, and the task goes on.
                raise
        finally:
            self._named.set()
        await self._fetch_unsent_answer()
        await self._poll_until(AT_REST)

    async def _fetch_unsent_answer(self) -> None:
        """Some agents, such as fasta2a's, store their answer and stream only that they are done."""
        task = self.task
        silent = task.id and not (task.artifacts or task.status.message.parts)
        if silent and task.status.state == TaskState.TASK_STATE_COMPLETED:
            with suppress(TaskNotFoundError):  # It keeps no tasks, so the stream was all there is.
                await self._poll()
            if not self.task.history:
                self.task.history.extend(task.history)

    async def cancel(self) -> None:
        """Return only once the agent has said that the task is over, or if there is none."""
        await self._named.wait()
        if self._lost:
            raise A2AClientError("the connection broke before the agent had named its task")
        if not self.task.id or self.task.status.state in ENDED:
            return
        try:
            request = types.CancelTaskRequest(id=self.task.id)
            await self._refresh(partial(self._client.cancel_task, request))
        except TaskNotCancelableError:
            with suppress(A2AClientError):  # It may just have ended by itself.
                await self._poll()
            if self.task.status.state not in ENDED:
                raise
        await self._poll_until(ENDED)

    async def _poll_until(self, states: Collection[int]) -> None:
        pause = FIRST_POLL_SECONDS
        while self.task.status.state not in states:
            await anyio.sleep(pause)
            await self._poll()
            pause = min(pause * 1.5, LAST_POLL_SECONDS)

    async def _poll(self) -> None:
        await self._refresh(partial(self._client.get_task, types.GetTaskRequest(id=self.task.id)))

    async def _refresh(self, ask: Callable[[], Awaitable[types.Task]]) -> None:
        """Unlike a message, a poll or a cancel does no harm if it arrives twice."""
        for seconds in (*RETRY_SECONDS, None):
            try:
                self._replace(await ask())
                return
            except A2AClientError as error:
                if seconds is None or not _may_pass(error):
                    raise
            await anyio.sleep(seconds)

    def _replace(self, task: types.Task) -> None:
        # A poll and a cancel may answer out of order.
        if self.task.status.state not in ENDED - {task.status.state}:
            self.task = task
            self._keep_bookmark()

    def _keep_bookmark(self) -> None:
        task, old = self.task, self.bookmark
        is_over = task.status.state in ENDED - {TaskState.TASK_STATE_COMPLETED}
        task_id = None if is_over else task.id or None
        self._mark(Bookmark(task.context_id or old.context_id, task_id, old.input_id))

    def _mark(self, bookmark: Bookmark) -> None:
        old, self.bookmark = self.bookmark, bookmark
        if bookmark.session != old.session:
            self._save(bookmark.session)

    def _hear(self, event: types.StreamResponse) -> None:
        task = self.task
        match event.WhichOneof("payload"):
            case "task":
                self._replace(event.task)
            case "message":
                task.context_id = event.message.context_id or task.context_id
                task.status.message.CopyFrom(event.message)
                if not task.id:
                    task.status.state = TaskState.TASK_STATE_COMPLETED
            case "status_update":
                status = event.status_update
                task.id, task.context_id = status.task_id, status.context_id
                if task.status.HasField("message"):
                    task.history.append(task.status.message)
                task.status.CopyFrom(status.status)
            case "artifact_update":
                self._add(event.artifact_update)
        self._keep_bookmark()
        if self.task.id:
            self._named.set()

    def _add(self, update: types.TaskArtifactUpdateEvent) -> None:
        self.task.id, self.task.context_id = update.task_id, update.context_id
        for artifact in self.task.artifacts:
            if artifact.artifact_id == update.artifact.artifact_id:
                (artifact.MergeFrom if update.append else artifact.CopyFrom)(update.artifact)
                return
        self.task.artifacts.append(update.artifact)


def _may_pass(error: A2AClientError) -> bool:
    if isinstance(cause := error.__cause__, httpx2.HTTPStatusError):
        return cause.response.status_code in (408, 429) or cause.response.is_server_error
    return isinstance(cause, httpx2.TransportError)


def _lacks_a_key(error: A2AClientError) -> bool:
    cause = error.__cause__
    return isinstance(cause, httpx2.HTTPStatusError) and cause.response.status_code == 401


def _may_have_arrived(error: A2AClientError) -> bool:
    if isinstance(cause := error.__cause__, httpx2.HTTPStatusError):
        return cause.response.status_code in (502, 504)  # A gateway lost the agent's answer.
    return isinstance(cause, httpx2.TransportError) and not isinstance(cause, httpx2.ConnectError)
