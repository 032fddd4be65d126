"""The calls that Codex runs itself: their approval, and what became of each."""

from collections.abc import Sequence
from typing import Literal

import attrs

from kedi_actors.adapter import Risk, ToolCall, ToolResult, Turn, edit_notice
from kedi_adapters.codex import wire
from kedi_adapters.codex.rpc import CodexError
from kedi_adapters.codex.session import Session
from kedi_adapters.provider import Json

# A command can do whatever its sandbox lets it.
_SHELL_RISKS: dict[str | None, Risk] = {"read-only": "read_only", "danger-full-access": "sensitive"}
NEVER_ASKED_ABOUT = (*wire.SCRIPT_TOOLS, "write_stdin")


@attrs.define
class OwnTools:
    _turn: Turn
    _session: Session
    _asked: dict[str, ToolCall] = attrs.Factory(dict)
    """The last reply's, until a request shows what Codex answered."""
    _ended: dict[str, ToolResult] = attrs.Factory(dict)
    """What is known of those meanwhile, in case of a stop. Codex's own answer says more."""
    _approved: dict[str, str] = attrs.Factory(dict)
    """From Codex's id to the transcript's. They differ for a call that a script made."""
    _waiting: set[str] = attrs.Factory(set)
    """Approved, and not yet started."""
    _notices: dict[str, str] = attrs.Factory(dict)
    """Of edits that the model won't read in the call's own result."""

    @property
    def are_open(self) -> bool:
        return bool(self._waiting or self._session.running)

    def expect(self, calls: Sequence[ToolCall]) -> None:
        self._asked = {call.id: call for call in calls}

    async def decide(self, asked: Json) -> Json:
        """Answer the hook. An approval or an edit changes nothing about the sandbox."""
        codex_id, written = asked["tool_use_id"], asked["tool_input"]["command"]
        risk: Risk = "mutating"
        if asked["tool_name"] == "apply_patch":
            name, field = "apply_patch", "patch"
        else:
            name, field = "exec_command", "cmd"
            risk = _SHELL_RISKS.get(self._turn.run.sandbox, risk)
        arguments = {field: written, "workdir": asked["cwd"]}
        call_id = codex_id if codex_id in self._asked else wire.id_for_a_scripts_call()
        with self._session.history.awaiting(call_id):
            verdict = await self._turn.approve(ToolCall(call_id, name, arguments), risk)
        if isinstance(verdict, ToolResult):
            return _denial(verdict.text)
        edited = verdict.get(field)
        if not isinstance(edited, str) or arguments | verdict != arguments | {field: edited}:
            problem = f"{name} was denied: an approval handler may edit only its {field}, as text."
            self._turn.report(ToolResult(call_id, problem, "failed"))
            return _denial(problem)
        self._approved[codex_id] = call_id
        self._session.leftovers.commands.add(codex_id)
        self._waiting.add(call_id)
        if edited != written:
            self._notices[call_id] = f"{edit_notice({field: edited})}\n"
        return _decision(permissionDecision="allow", updatedInput={"command": edited})

    def observe(self, method: str, item: Json) -> None:
        session, call_id = self._session, self._approved.get(item["id"])
        if method == "item/started":
            session.leftovers.commands.add(item["id"])
            if call_id is None:  # Such as when the system's policy turns hooks off.
                raise CodexError("Codex began a command or a patch without asking for approval.")
            self._waiting.discard(call_id)
            session.running.add(call_id)
        elif call_id in session.running:
            session.leftovers.commands.discard(item["id"])
            session.running.remove(call_id)
            done = item["status"] == "completed"
            if item["type"] == "fileChange":
                words = f"The patch {'was applied' if done else 'failed'}."
            else:
                words = f"Exit code: {item.get('exitCode')}\n{item.get('aggregatedOutput') or ''}"
            result = ToolResult(call_id, words, "completed" if done else "failed")
            if call_id in self._asked:
                self._ended[call_id] = result
            else:
                self._turn.report(result)

    def settle(self, history: list[Json]) -> None:
        """Record what a request shows Codex to have answered."""
        session, asked, self._asked = self._session, self._asked, {}
        outputs = {item["call_id"]: item["output"] for item in history if "output" in item}
        for call in asked.values():
            words = wire.words(outputs.get(call.id, ""))
            if call.id in session.running:
                session.history.interim[call.id] = self._notices.get(call.id, "") + words
                continue
            status: Literal["completed", "failed"] = "failed"
            if ended := self._ended.pop(call.id, None):
                status = "failed" if ended.is_error else "completed"
            elif call.name in NEVER_ASKED_ABOUT and not words.startswith("Script failed"):
                status = "completed"
            if call.name in wire.SCRIPT_TOOLS:
                session.leftovers.scripts |= wire.SCRIPT_RUNS_ON in words
                its_own = [each for each in self._notices if wire.is_a_scripts(each)]
                words = "".join(map(self._notices.pop, its_own)) + words
            self._turn.report(ToolResult(call.id, words, status))
        while self._waiting:  # Codex announces nothing about a call that it refuses.
            self._turn.report(ToolResult(self._waiting.pop(), "Codex refused to run it.", "failed"))
        for call_id in session.running:
            session.history.interim.setdefault(call_id, "")

    async def end_all(self, why: str) -> None:
        """End Codex's turn, and every command and script that it had let run on."""
        session = self._session
        await session.stop()
        while session.running:
            session.history.interim.pop(call_id := session.running.pop(), None)
            words = f"Cut off while running, because {why}: effects unknown."
            self._turn.report(ToolResult(call_id, words, "cut_off"))

    def close(self) -> None:
        """No request will follow. The runtime knows what to say of any call that it approved."""
        for call in self._asked.values():
            if ended := self._ended.get(call.id):
                self._turn.report(ended)
            elif call.name in NEVER_ASKED_ABOUT:
                self._turn.report(ToolResult(call.id, "", "cut_off"))


def _denial(reason: str) -> Json:
    return _decision(permissionDecision="deny", permissionDecisionReason=reason)


def _decision(**fields: object) -> Json:
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **fields}}
