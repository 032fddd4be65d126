"""Codex's own shell and patch tools: their approval, and what became of each call."""

import attrs

from kedi_actors import text
from kedi_actors.port import Port, ToolCall, ToolResult, edit_notice
from kedi_adapters.codex.leftovers import Leftovers
from kedi_adapters.codex.rpc import CodexError, Json
from kedi_adapters.codex.transcript import Transcript

# A command can do whatever its sandbox lets it.
_SHELL_RISKS: dict[str | None, str] = {"read-only": "read_only", "danger-full-access": "sensitive"}
_OUTPUT_BYTES = 32 * 1024


@attrs.define
class OwnTools:
    _port: Port
    _transcript: Transcript
    _leftovers: Leftovers
    _approved: set[str] = attrs.Factory(set)
    _waiting: set[str] = attrs.Factory(set)
    _running: set[str] = attrs.Factory(set)

    @property
    def are_waiting(self) -> bool:
        """Whether Codex has yet to start a call that was approved."""
        return bool(self._waiting)

    async def decide(self, asked: Json) -> Json:
        """Answer the hook. An approval or an edit changes nothing about the sandbox."""
        call_id, written = asked["tool_use_id"], asked["tool_input"]["command"]
        if asked["tool_name"] == "apply_patch":
            name, field, risk = "apply_patch", "patch", "mutating"
        else:
            name, field = "exec_command", "cmd"
            risk = _SHELL_RISKS.get(self._port.sandbox, "mutating")
        arguments = {field: written, "workdir": asked["cwd"]}
        call = ToolCall(call_id, name, arguments)
        self._transcript.began(call)
        verdict = await self._port.begin_native(call, risk)
        if isinstance(verdict, ToolResult):
            self._transcript.ended(call_id)
            return _denial(verdict.text)
        edited = verdict.get(field)
        if not isinstance(edited, str) or arguments | verdict != arguments | {field: edited}:
            problem = f"{name} was denied: an approval handler may edit only its {field}, as text."
            self._end(call_id, problem, failed=True)
            return _denial(problem)
        self._approved.add(call_id)
        self._leftovers.commands.add(call_id)
        self._waiting.add(call_id)
        if edited != written:
            self._transcript.notices[call_id] = edit_notice({field: edited})
        return _decision(permissionDecision="allow", updatedInput={"command": edited})

    def observe(self, method: str, item: Json) -> None:
        call_id = item["id"]
        if method == "item/started":
            self._leftovers.commands.add(call_id)
            if call_id not in self._approved:  # Such as when the system's policy turns hooks off.
                raise CodexError("Codex began a command or a patch without asking for approval.")
            self._waiting.discard(call_id)
            self._running.add(call_id)
        elif call_id in self._running:
            self._leftovers.commands.discard(call_id)
            failed = item["status"] != "completed"
            if item["type"] == "fileChange":
                self._end(call_id, f"The patch {'failed' if failed else 'was applied'}.", failed)
            else:
                output = text.shorten(item.get("aggregatedOutput") or "", _OUTPUT_BYTES)
                self._end(call_id, f"Exit code: {item.get('exitCode')}\n{output}", failed)

    def end_waiting(self) -> None:
        """Codex announces nothing about a call that it refuses."""
        for call_id in list(self._waiting):
            self._end(call_id, "Codex refused to run it.", failed=True)

    def end_all(self) -> None:
        self.end_waiting()
        for call_id in list(self._running):
            self._end(call_id, "Cut off, because you answered: effects unknown.", failed=True)

    def _end(self, call_id: str, words: str, failed: bool) -> None:
        self._waiting.discard(call_id)
        self._running.discard(call_id)
        self._port.end_native(ToolResult(call_id, words, failed))
        self._transcript.ended(call_id)


def _denial(reason: str) -> Json:
    return _decision(permissionDecision="deny", permissionDecisionReason=reason)


def _decision(**fields: object) -> Json:
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **fields}}
