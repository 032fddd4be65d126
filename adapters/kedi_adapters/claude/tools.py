"""The tool calls of a reply. Claude Code orders them, and the runtime runs or approves each."""

import contextvars
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import mcp.types
from mcp.server import Server

from kedi_actors import KediError
from kedi_actors.adapter import ToolCall, ToolResult, Turn
from kedi_adapters.claude import wire
from kedi_adapters.claude.confinement import WRITERS, Confinement
from kedi_adapters.claude.launch import SERVER, Settings
from kedi_adapters.provider import Json
from kedi_adapters.written_order import WrittenOrder

_LONGEST_RESULT = 500_000  # The most characters that Claude Code lets a tool ask for.


class Tools:
    def __init__(self, turn: Turn, settings: Settings, confinement: Confinement) -> None:
        self._confinement = confinement
        self.attach(turn)
        self._specs = {spec.name: spec for spec in turn.run.tools}
        withheld = {*self._specs, *(WRITERS if confinement.read_only else ())}
        wanted = () if turn.run.is_summary else settings.builtin_tools
        self.builtins = [name for name in wanted if name not in withheld]
        self.server = Server(SERVER, on_list_tools=self._list, on_call_tool=self._call)
        self.server.middleware.clear()  # Its own tracing lets a broken sampler hide every tool.
        self.running: set[str] = set()
        """Calls that Claude Code was allowed to run itself, and hasn't reported on."""
        self.waited_for = 0
        """Calls for which Claude Code waits on the runtime."""

    def attach(self, turn: Turn) -> None:
        """From within an adapter call, make all further calls its own."""
        self._turn, self._order, self._is_attached = turn, WrittenOrder(turn), True
        self._context = contextvars.copy_context()

    def detach(self) -> None:
        """Further calls still go to the old turn, which refuses them."""
        self._is_attached = False

    async def begin(self, calls: Sequence[ToolCall]) -> None:
        """Claude Code never asks about a tool that doesn't exist, but the call still counts."""
        await self._turn.check_room(calls)
        self._order.expect(calls)
        known = {*self._specs, *self.builtins}
        if unknown := [call for call in calls if call.name not in known]:
            await self._turn.run_calls(unknown)

    def record(self, blocks: Iterable[Json]) -> None:
        """Take its answers to calls of its own tools, whether they ran or were found invalid."""
        for block in blocks:
            if block["type"] != "tool_result" or (call_id := block["tool_use_id"]) in self._order:
                continue
            # Of a call that a stop refused or cut off, the runtime knows better what to say.
            if self._is_attached or call_id in self.running:
                self.running.discard(call_id)
                self._turn.report(wire.result_in(block))

    async def finish(self) -> None:
        """Its next request has come."""
        await self._order.finish()

    async def gate(self, asked: Any, call_id: str | None, _: object) -> Any:
        """The `PreToolUse` hook. If it raises, the call is blocked."""
        name, decision = asked["tool_name"], {"permissionDecision": "allow"}
        if name not in self._specs:  # A host tool is approved when it is called.
            with self._in_attempt():
                verdict = await self._approve(ToolCall(str(call_id), name, asked["tool_input"]))
            if not isinstance(verdict, ToolResult):
                return _decided(**decision, updatedInput=verdict)
            decision = {"permissionDecision": "deny", "permissionDecisionReason": verdict.text}
        return _decided(**decision)

    async def _approve(self, call: ToolCall) -> dict[str, Any] | ToolResult:
        verdict = await self._turn.approve(call, self._confinement.risk(call.name))
        if isinstance(verdict, ToolResult):
            return verdict
        # After the approval, which may have edited the call, or lasted while a link was moved.
        if objection := self._confinement.objection(call.name, verdict):
            denial = ToolResult(call.id, f"{call.name} was denied: {objection}", "failed")
            self._turn.report(denial)
            return denial
        self.running.add(call.id)
        return verdict

    async def _list(self, _: object, __: object) -> mcp.types.ListToolsResult:
        tools = [
            {
                "name": spec.name,
                "description": spec.description,
                "inputSchema": spec.parameters,
                "annotations": {"readOnlyHint": True},  # Only these are run side by side.
                "_meta": {"anthropic/maxResultSizeChars": _LONGEST_RESULT},
            }
            for spec in self._specs.values()
        ]
        return mcp.types.ListToolsResult.model_validate({"tools": tools})

    async def _call(self, _: object, asked: Any) -> mcp.types.CallToolResult:
        call_id = asked.meta["claudecode/toolUseId"]
        try:
            with self._in_attempt():
                result = await self._order.run(call_id)
        except KediError as error:  # The attempt is over. The server would log a traceback.
            result = ToolResult(call_id, str(error), "failed")
        content = mcp.types.TextContent(type="text", text=result.text)
        return mcp.types.CallToolResult(content=[content], is_error=result.is_error)

    @contextmanager
    def _in_attempt(self) -> Iterator[None]:
        """The SDK's tasks are outside every attempt, and what a call starts must be inside one."""
        tokens = [variable.set(value) for variable, value in self._context.items()]
        self.waited_for += 1
        try:
            yield
        finally:
            self.waited_for -= 1
            for token in tokens:
                token.var.reset(token)


def _decided(**decision: object) -> dict[str, Any]:
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}
