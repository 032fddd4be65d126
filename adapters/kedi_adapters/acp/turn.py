"""What an agent says and asks during one prompt."""

import io
from typing import Any

import attrs
from acp import schema

from kedi_actors import text
from kedi_actors.errors import KediError
from kedi_actors.port import Port, ToolResult
from kedi_adapters.acp.connection import DECLINED, ACPError
from kedi_adapters.acp.permissions import objection

MESSAGE_CHARACTERS = 32 * 1024 * 1024
_DESCRIPTION = {"name", "title", "kind", "raw_input", "locations", "content"}


@attrs.define
class Turn:
    _port: Port
    _session_id: str
    _message: io.StringIO = attrs.Factory(io.StringIO)
    _message_id: str | None = None
    _sealed: str = ""
    _calls: dict[str, dict[str, Any]] = attrs.Factory(dict)
    """An update or a request for permission need only carry what has changed."""
    denial: str = ""
    """The last call that was denied and why, unless the agent has spoken since."""

    @property
    def answer(self) -> str:
        """Its last message, even if it went on to tidy up with a tool."""
        return said if (said := self._message.getvalue()).strip() else self._sealed

    def hear(self, notification: schema.SessionNotification) -> None:
        if notification.session_id != self._session_id:
            return
        match update := notification.update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=chunk)):
                self._add(chunk, update.message_id)
            case schema.AgentMessageChunk(content=schema.ResourceContentBlock(uri=uri)):
                self._add(uri, update.message_id)
            case schema.AgentMessageChunk(content=content):
                self._add(f"[{content.type} left out]", update.message_id)
            case schema.ToolCallStart():
                self._seal()
                self._track(update)
            case schema.ToolCallProgress():
                self._track(update)

    async def permit(
        self, request: schema.RequestPermissionRequest
    ) -> schema.RequestPermissionResponse:
        # An "always" would answer later calls, and later runs, that no policy has seen.
        options = {option.kind: option.option_id for option in reversed(request.options)}
        call_id, call = request.tool_call.tool_call_id, self._describe(request.tool_call)
        try:
            if "allow_once" in options:
                reason = await objection(self._port, call_id, call)
            else:
                reason = "It offered no way to allow just this call."
        except KediError:  # The task is ending, and knows why.
            return DECLINED
        if reason is not None:
            self._seal()  # What it has said so far can't take the denial into account.
            self.denial = f"{text.json_line(call.get('title', call_id))}. {reason}"
        if (choice := options.get("allow_once" if reason is None else "reject_once")) is None:
            return DECLINED
        outcome = schema.AllowedOutcome(outcome="selected", option_id=choice)
        return schema.RequestPermissionResponse(outcome=outcome)

    def _add(self, chunk: str, message_id: str | None) -> None:
        if message_id and self._message_id and message_id != self._message_id:
            self._seal()
        self._message_id = message_id or self._message_id
        self._message.write(chunk)
        if chunk.strip():
            self.denial = ""
        if self._message.tell() > MESSAGE_CHARACTERS:
            raise ACPError(f"The agent's message is over {MESSAGE_CHARACTERS:,} characters.")

    def _seal(self) -> None:
        said, self._message = self._message.getvalue(), io.StringIO()
        if said.strip():
            self._sealed = said
            self._port.say(said)

    def _track(self, update: schema.ToolCallStart | schema.ToolCallProgress) -> None:
        self._describe(update)
        if update.status in ("completed", "failed"):
            del self._calls[update.tool_call_id]
            failed = update.status == "failed"
            self._port.end_native(ToolResult(update.tool_call_id, update.status, failed))

    def _describe(self, update: schema.ToolCallStart | schema.ToolCallUpdate) -> dict[str, Any]:
        changed = update.model_dump(include=_DESCRIPTION, exclude_none=True)
        call = self._calls[update.tool_call_id] = self._calls.get(update.tool_call_id, {}) | changed
        return call
