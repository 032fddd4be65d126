"""What an agent says and asks during one prompt."""

import io
import json
from collections.abc import Callable
from typing import Any, cast

import attrs
from acp import schema

from kedi_actors import KediError
from kedi_actors.adapter import ToolResult, Turn, text
from kedi_adapters.acp.connection import DECLINED, ACPError
from kedi_adapters.acp.permissions import as_call, objection

MESSAGE_CHARACTERS = 32 * 1024 * 1024
_DESCRIPTION = {"name", "title", "kind", "raw_input", "locations", "content"}
_UNKNOWN = "The agent never said how this call ended: effects unknown."


def go_on_from_saved(turn: Turn) -> str | None:
    """Returns the saved session's id. Calls saved with it were running when our process died."""
    if not isinstance(saved := turn.run.session, dict):
        return cast(str | None, saved)
    for call_id, described in json.loads(saved["calls"]).items():
        turn.report(ToolResult(call_id, _UNKNOWN, "cut_off"), as_call(call_id, described))
    turn.save_session(saved["id"])
    return str(saved["id"])


@attrs.define
class Exchange:
    _turn: Turn
    _session_id: str
    _redact: Callable[[str], str]
    _message: io.StringIO = attrs.Factory(io.StringIO)
    _message_id: str | None = None
    _sealed: str = ""
    _calls: dict[str, dict[str, Any]] = attrs.Factory(dict)
    """An update or a request for permission need only carry what has changed."""
    _recorded: set[str] = attrs.Factory(set)
    """The calls that the transcript has. One that needs no permission enters it as it ends."""
    _saved: dict[str, dict[str, Any]] = attrs.Factory(dict)
    """The others, which are kept with the session meanwhile, so that a crash can't hide them."""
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
                if update.tool_call_id not in self._calls:  # Some agents use an id again.
                    self._recorded.discard(update.tool_call_id)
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
            self._recorded.add(call_id)
            self._save()
            reason = await objection(self._turn, as_call(call_id, call), "allow_once" in options)
        except KediError:  # The task is ending, and knows why.
            return DECLINED
        if reason is not None:
            self._seal()  # What it has said so far can't take the denial into account.
            self.denial = f"{text.json_line(call.get('title', call_id))}. {reason}"
        if (choice := options.get("allow_once" if reason is None else "reject_once")) is None:
            return DECLINED
        outcome = schema.AllowedOutcome(outcome="selected", option_id=choice)
        return schema.RequestPermissionResponse(outcome=outcome)

    def close(self) -> None:
        """The prompt is over, however it ended."""
        for call_id in [each for each in self._calls if each not in self._recorded]:
            self._record(ToolResult(call_id, _UNKNOWN, "cut_off"))
        self._save()

    def _save(self) -> None:
        calls = {
            call_id: {key: value for key, value in call.items() if key != "content"}
            for call_id, call in self._calls.items()
            if call_id not in self._recorded
        }
        if calls != self._saved:
            self._saved, session_id = calls, self._session_id
            # As text, since a store would refuse a number such as 1e999 among the arguments.
            session = {"id": session_id, "calls": json.dumps(calls)}
            self._turn.save_session(session if calls else session_id)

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
            self._turn.say(said)

    def _track(self, update: schema.ToolCallStart | schema.ToolCallProgress) -> None:
        call = self._describe(update)
        if update.status in ("completed", "failed"):
            output = self._take_output(call, update.raw_output) or update.status
            self._record(ToolResult(update.tool_call_id, output, update.status))
        self._save()

    def _take_output(self, call: dict[str, Any], raw: object) -> str:
        """Once a call has ended, its content is what it gave, except for the diffs that it made."""
        items = call.pop("content", [])
        if diffs := [item for item in items if "path" in item]:
            call["content"] = diffs
        output = "\n".join(filter(None, (item.get("content", {}).get("text") for item in items)))
        if not output and raw is not None:
            output = raw if isinstance(raw, str) else text.json_line(raw)
        return self._redact(output)

    def _record(self, result: ToolResult) -> None:
        call = as_call(result.call_id, self._calls.pop(result.call_id))
        self._turn.report(result, None if call.id in self._recorded else call)
        self._recorded.add(call.id)

    def _describe(self, update: schema.ToolCallStart | schema.ToolCallUpdate) -> dict[str, Any]:
        changed = update.model_dump(include=_DESCRIPTION, exclude_none=True)
        call = self._calls[update.tool_call_id] = self._calls.get(update.tool_call_id, {}) | changed
        return call
