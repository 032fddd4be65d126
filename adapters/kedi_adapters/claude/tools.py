"""The tool calls of a response. Claude Code orders them, and each passes through the port."""

from typing import Any

import mcp.types
from mcp.server import Server

from kedi_actors.errors import KediError
from kedi_actors.port import (
    RESULT_RECEIVED,
    RESULT_TOOL,
    RESULT_TOOL_DESCRIPTION,
    Port,
    ToolCall,
    ToolResult,
    ToolSpec,
    edit_notice,
)
from kedi_adapters.claude.confinement import WRITERS, Confinement
from kedi_adapters.claude.launch import SERVER, Settings
from kedi_adapters.claude.session import Block
from kedi_adapters.written_order import WrittenOrder

_LONGEST_RESULT = 500_000  # The most characters that Claude Code lets a tool ask for.


class Tools:
    def __init__(self, port: Port, settings: Settings, confinement: Confinement) -> None:
        self._port, self._confinement = port, confinement
        self._order = WrittenOrder(port)
        self._specs = {spec.name: spec for spec in port.tools}
        if schema := port.output_schema:
            self._specs[RESULT_TOOL] = ToolSpec(RESULT_TOOL, RESULT_TOOL_DESCRIPTION, schema)
        withheld = {*self._specs, *(WRITERS if confinement.read_only else ())}
        self.builtins = [name for name in settings.builtin_tools if name not in withheld]
        self.server = Server(SERVER, on_list_tools=self._list, on_call_tool=self._call)
        self.server.middleware.clear()  # Its own tracing lets a broken sampler hide every tool.
        self.running: set[str] = set()
        """Calls that Claude Code was allowed to run itself, and hasn't reported on."""
        self.waited_for = 0
        """Calls for which Claude Code waits on the runtime."""
        self.shown: dict[str, ToolResult] = {}
        """The results of the current response's calls, as the model is to read them."""

    async def begin(self, calls: list[Block]) -> None:
        """Claude Code never asks about a tool that doesn't exist, but the call still counts."""
        self.shown.clear()
        self._order.expect([ToolCall(c["id"], c["name"], c["input"]) for c in calls])
        known = {*self._specs, *self.builtins}
        if unknown := [call for call in calls if call["name"] not in known]:
            await self._port.call_tools([ToolCall(c["id"], c["name"], c["input"]) for c in unknown])

    def ended(self, block: Block) -> None:
        """Take a `tool_result` that Claude Code has reported."""
        content = block.get("content") or ""
        if not isinstance(content, str):
            content = "\n".join(part.get("text", f"[{part['type']}]") for part in content)
        result = ToolResult(block["tool_use_id"], content, bool(block.get("is_error")))
        self.shown[result.call_id] = result
        if result.call_id in self.running:
            self.running.remove(result.call_id)
            self._port.end_native(result)

    async def gate(self, asked: Any, call_id: str | None, _: object) -> Any:
        """The `PreToolUse` hook. If it raises, the call is blocked."""
        name, decision = asked["tool_name"], {"permissionDecision": "allow"}
        if name not in self._specs:  # A host tool is approved when it is called.
            self.waited_for += 1
            try:
                verdict = await self._approve(ToolCall(str(call_id), name, asked["tool_input"]))
            finally:
                self.waited_for -= 1
            if not isinstance(verdict, ToolResult):
                if verdict != asked["tool_input"]:
                    decision["additionalContext"] = edit_notice(verdict)
                return _decided(**decision, updatedInput=verdict)
            decision = {"permissionDecision": "deny", "permissionDecisionReason": verdict.text}
        return _decided(**decision)

    async def _approve(self, call: ToolCall) -> dict[str, Any] | ToolResult:
        verdict = await self._port.begin_native(call, self._confinement.risk(call.name))
        if isinstance(verdict, ToolResult):
            return verdict
        # After the approval, which may have edited the call, or lasted while a link was moved.
        if objection := self._confinement.objection(call.name, verdict):
            denial = ToolResult(call.id, f"{call.name} was denied: {objection}", True)
            self._port.end_native(denial)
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
        call = ToolCall(asked.meta["claudecode/toolUseId"], asked.name, asked.arguments or {})
        result = ToolResult(call.id, RESULT_RECEIVED)
        if call.name != RESULT_TOOL:
            self.waited_for += 1
            try:
                result = await self._order.run(call)
            except KediError as error:  # The attempt is over. The server would log a traceback.
                result = ToolResult(call.id, str(error), True)
            finally:
                self.waited_for -= 1
        content = mcp.types.TextContent(type="text", text=result.text)
        return mcp.types.CallToolResult(content=[content], is_error=result.is_error)


def _decided(**decision: object) -> dict[str, Any]:
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}
