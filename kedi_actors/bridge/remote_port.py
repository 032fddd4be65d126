"""The port as seen from the asyncio side."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, TypeVar

from kedi_actors.bridge.host import Host
from kedi_actors.port import Input, Port, Serve, Stop, ToolCall, ToolResult

T = TypeVar("T")


class RemotePort:
    """Carries each call home, in order. Create it on Trio, for one call of a driver."""

    def __init__(self, port: Port, host: Host) -> None:
        self._port, self._host = port, host
        self.run_id = port.run_id
        self.conversation_id = port.conversation_id
        self.tools = port.tools
        self.output_schema = port.output_schema
        self.cwd, self.sandbox = port.cwd, port.sandbox
        self.state = port.state

    async def take_input(self, *, for_request: bool = False) -> list[Input]:
        return await self._host.call(partial(self._port.take_input, for_request=for_request))

    async def admit_request(self) -> None:
        await self._host.call(self._port.admit_request)

    async def call_tools(self, calls: Sequence[ToolCall]) -> list[ToolResult]:
        return await self._host.call(self._port.call_tools, calls)

    async def results_of(self, call_ids: Sequence[str]) -> list[ToolResult]:
        return await self._host.call(self._port.results_of, call_ids)

    async def begin_native(self, call: ToolCall, risk: str) -> dict[str, Any] | ToolResult:
        return await self._host.call(self._port.begin_native, call, risk)

    async def keep(self, serve: Serve[T]) -> T:
        raise TypeError("Get a lasting resource on Trio, before crossing the bridge.")

    def end_native(self, result: ToolResult) -> None:
        self._host.tell(self._port.end_native, result)

    def confirm_delivery(self, input_ids: Sequence[str], call_ids: Sequence[str] = ()) -> None:
        self._host.tell(self._port.confirm_delivery, input_ids, call_ids)

    def end_request(self, input_tokens: int = 0, output_tokens: int = 0, **details: Any) -> None:
        self._host.tell(partial(self._port.end_request, input_tokens, output_tokens, **details))

    def say(self, text: str) -> None:
        self._host.tell(self._port.say, text)

    def save(self, state: Any) -> None:
        self.state = state
        self._host.tell(self._port.save, state)

    def native_stop(self, stop: Stop) -> AbstractContextManager[None]:
        raise TypeError("Register a native stop on Trio, before crossing the bridge.")
