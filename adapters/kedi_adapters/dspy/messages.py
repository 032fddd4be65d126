# mypy: disable-error-code="import-untyped"
"""Between DSPy's messages and the port's calls, results and answers."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from dspy._vendor.lm15.serde import message_from_dict, message_to_dict
from dspy.lm15 import Message, RefusalPart, Response, TextPart, ToolCallPart, tool_result

from kedi_actors.events import new_message_id
from kedi_actors.port import RESULT_RECEIVED, Answer, ToolCall, ToolResult
from kedi_adapters.retries import finish_reason_for


def dump(messages: Sequence[Message]) -> Any:
    return [message_to_dict(message) for message in messages]


def load(stored: Any) -> tuple[Message, ...]:
    return tuple(message_from_dict(each) for each in stored)


def calls_in(message: Message) -> list[ToolCall]:
    return [ToolCall(c.id, c.name, _arguments(c)) for c in message.parts_of(ToolCallPart)]


def finish_reason(response: Response) -> str:
    """DSPy says "tool_call" of any response with a call, even one cut off in its arguments."""
    if response.message.first(RefusalPart):
        return "refusal"
    match response.provider_data:
        case (
            {"stop_reason": str(reason)}
            | {"incomplete_details": {"reason": str(reason)}}
            | {"choices": [{"finish_reason": str(reason)}]}
        ) if response.tool_calls:
            return finish_reason_for(reason)
    return str(response.finish_reason)


def answer_in(response: Response) -> Answer:
    if response.tool_calls:
        return _arguments(response.tool_calls[-1])
    # DSPy drops the phases that tell OpenAI's answer from its commentary.
    for item in (response.provider_data or {}).get("output") or ():
        if isinstance(item, dict) and item.get("phase") == "final_answer":
            return "".join(part.get("text", "") for part in item["content"])
    return "".join(part.text for part in response.message.parts_of(TextPart))


def tokens_in(response: Response) -> dict[str, Any]:
    usage = response.usage
    sent, read, wrote = usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens
    if sent is None:  # DSPy gives no count if a Messages server leaves out a cache figure.
        uncached = ((response.provider_data or {}).get("usage") or {}).get("input_tokens")
        sent = sum(count or 0 for count in (uncached, read, wrote))
    return {
        "input_tokens": sent,
        "output_tokens": usage.output_tokens or 0,
        "cache_read_tokens": read or 0,
        "cache_write_tokens": wrote or 0,
    }


def answering(calls: Sequence[ToolCall], results: Sequence[ToolResult]) -> list[Message]:
    """The message that closes `calls`, if there are any. One with no result gave the answer."""
    by_id = {result.call_id: result for result in results}
    parts = []
    for call in calls:
        result = by_id.get(call.id, ToolResult(call.id, RESULT_RECEIVED))
        parts.append(tool_result(call.id, result.text, name=call.name, is_error=result.is_error))
    return [Message.tool(parts)] if parts else []


def resendable(reply: Message) -> Message | None:
    """Providers refuse blank text, and results are journalled by id, which some models repeat."""
    parts, seen = [], set()
    for part in reply.parts:
        if isinstance(part, ToolCallPart):
            part = dataclasses.replace(part, id=new_message_id()) if part.id in seen else part
            seen.add(part.id)
        if not isinstance(part, TextPart) or part.text.strip():
            parts.append(part)
    return dataclasses.replace(reply, parts=parts) if parts else None


def _arguments(call: ToolCallPart) -> dict[str, Any] | str:
    """DSPy wraps what isn't JSON. Unwrapped, it gets the runtime's own error."""
    arguments: dict[str, Any] = call.input
    return str(arguments["partial_json"]) if list(arguments) == ["partial_json"] else arguments
