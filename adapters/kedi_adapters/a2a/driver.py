"""Driving a remote agent: one message for each call, and no task left behind."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Self, TypeVar

import attrs
import httpx2
import trio
from a2a.types import TaskState

from kedi_actors import McpServer
from kedi_actors.adapter import (
    Input,
    Prompt,
    Reply,
    Request,
    Side,
    Turn,
    describe,
    event_loop,
    redacted,
    run_in_thread,
    text,
)
from kedi_adapters.a2a.discovery import discover, http_client
from kedi_adapters.a2a.reading import answer_of, as_text
from kedi_adapters.a2a.remote_task import AT_REST, Bookmark, RemoteTask
from kedi_adapters.briefing import prompt

T = TypeVar("T")

GIVE_UP_SECONDS = 5.0
ERROR_BYTES = 4 * 1024

_PROBLEMS = {
    TaskState.TASK_STATE_FAILED: "its task failed.",
    TaskState.TASK_STATE_REJECTED: "it rejected the task.",
    TaskState.TASK_STATE_CANCELED: "its task was cancelled there.",
    TaskState.TASK_STATE_INPUT_REQUIRED: "it needs more input. Start a new task that includes it.",
    TaskState.TASK_STATE_AUTH_REQUIRED: "it needs authorization. Give A2AAdapter the headers.",
}


class A2AError(Exception):
    """Holds no secret, and no reference to an exception that might."""


@attrs.frozen
class A2ADriver:
    _address: McpServer
    _http: httpx2.AsyncClient
    _side: Side

    @classmethod
    async def connect(cls, address: McpServer) -> Self:
        """Nothing is fetched yet: an agent that is down must fail only its own tasks."""
        build = partial(http_client, address.headers)  # It reads the system's certificates.
        http = await run_in_thread(build, "an HTTP client", charged=False)
        return cls(address, http, await event_loop("asyncio"))

    async def run(self, turn: Turn) -> None:
        remote = await self._run(partial(self._prepare, turn, Bookmark.read(turn.run.session)))
        request = await turn.next_request()
        input_id, had_task = _last_input_id(request), bool(remote.bookmark.task_id)
        is_asked = had_task and await self._take_up(turn, remote, input_id)
        if had_task and not is_asked:
            remote = await self._run(partial(self._prepare, turn, remote.bookmark))
            request = await turn.next_request()

        async def ask() -> Reply:
            has_session = bool(remote.bookmark.context_id)
            texts = prompt(request, request.instructions, has_session=has_session)
            with turn.native_stop(partial(self._run, remote.cancel)):
                try:
                    if not is_asked:
                        await self._run(partial(remote.run, texts, input_id))
                    self._check_completed(remote)
                except A2AError as error:
                    raise A2AError(f"{error}{await self._give_up(remote)}") from None
            return Reply(answer_of(remote.task, structured=request.output_schema is not None))

        await turn.send(request, ask)
        remote.forget()

    async def _prepare(self, turn: Turn, bookmark: Bookmark) -> RemoteTask:
        client = await discover(self._http, str(self._address.url))
        return RemoteTask(client, bookmark, turn.save_session)

    async def _take_up(self, turn: Turn, remote: RemoteTask, input_id: str | None) -> bool:
        """Settle the task of a run whose process died, or whose stop was unconfirmed or too late.

        Returns whether its outcome is this run's, so that the agent mustn't be asked again.
        """
        is_outdated = remote.bookmark.input_id != input_id
        with turn.native_stop(partial(self._run, remote.cancel)):
            await self._run(partial(remote.take_up, cancel=is_outdated))
        state = remote.task.status.state
        if not is_outdated and state in AT_REST - {TaskState.TASK_STATE_CANCELED}:
            return True
        if state == TaskState.TASK_STATE_COMPLETED:
            turn.say(answer_of(remote.task, structured=False))
        remote.forget()
        return False

    async def _run(self, fn: Callable[[], Awaitable[T]]) -> T:
        try:
            return await self._side.run(fn, "a call to an A2A agent")
        except Exception as error:
            problem = self._redact(describe(error))
        raise A2AError(f"The agent at {self._address}: {problem}")

    def _check_completed(self, remote: RemoteTask) -> None:
        status = remote.task.status
        if problem := _PROBLEMS.get(status.state):
            said = self._redact(as_text(status.message.parts))
            quoted = said and f" It said: {text.json_line(said)}"
            raise A2AError(f"The agent at {self._address}: {problem}{quoted}")

    async def _give_up(self, remote: RemoteTask) -> str:
        """Cancel a task that nobody will come back to. Returns what to add to the error."""
        with trio.move_on_after(GIVE_UP_SECONDS):
            try:
                await self._run(remote.cancel)
                return ""
            except A2AError:
                pass
        name = remote.task.id and f" {text.json_line(self._redact(remote.task.id))}"
        return f" Its task{name} couldn't be cancelled, and may still be running."

    def _redact(self, message: str) -> str:
        return text.shorten(redacted(self._address, message), ERROR_BYTES)


def _last_input_id(request: Request) -> str | None:
    prompts = [message for message in request.messages if isinstance(message, Prompt)]
    ids = [each.id for message in prompts for each in message.inputs if isinstance(each, Input)]
    return ids[-1] if ids else None
