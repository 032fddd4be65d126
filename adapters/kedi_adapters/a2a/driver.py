"""Driving a remote agent: one message for each call, and no task left behind."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Self, TypeVar

import attrs
import httpx2
import trio
from a2a.types import TaskState

from kedi_actors import text
from kedi_actors.bridge.host import Host
from kedi_actors.bridge.sides import Side
from kedi_actors.bridge.threads import run_in_thread
from kedi_actors.errors import describe
from kedi_actors.policy.mcp_server import McpServer, redacted
from kedi_actors.port import Answer, Port, Setup
from kedi_adapters.a2a.discovery import discover, http_client
from kedi_adapters.a2a.reading import answer_of, as_text
from kedi_adapters.a2a.remote_task import RemoteTask
from kedi_adapters.briefing import Memory, prompt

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
    _instructions: str
    _http: httpx2.AsyncClient
    _side: Side

    @classmethod
    async def connect(cls, address: McpServer, setup: Setup, host: Host) -> Self:
        """Nothing is fetched yet: an agent that is down must fail only its own tasks."""
        build = partial(http_client, address.headers)  # It reads the system's certificates.
        http = await run_in_thread(build, "an HTTP client", charged=False)
        return cls(address, setup.instructions, http, await host.side("asyncio"))

    async def __call__(self, port: Port) -> Answer:
        remote = await self._run(self._prepare)
        memory: Memory = port.state or Memory()
        inputs = await port.take_input()
        texts = [] if memory.session else memory.opening(self._instructions)
        texts += prompt(inputs, port.output_schema)
        await port.admit_request()
        with port.native_stop(partial(self._run, remote.cancel)):
            port.confirm_delivery([item.id for item in inputs])
            try:
                await self._run(partial(remote.run, texts, memory.session))
                self._check_completed(remote)
            except A2AError as error:
                raise A2AError(f"{error}{await self._give_up(remote)}") from None
        port.end_request()
        answer = answer_of(remote.task, structured=port.output_schema is not None)
        context = remote.task.context_id or memory.session
        port.save(Memory(context) if context else memory.after(None, inputs, answer))
        return answer

    async def _prepare(self) -> RemoteTask:
        return RemoteTask(await discover(self._http, str(self._address.url)))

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
