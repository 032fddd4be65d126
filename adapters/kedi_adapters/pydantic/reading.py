"""Reading and mending Pydantic AI's messages."""

import dataclasses
import itertools
from collections.abc import Iterable

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolAvailabilityDeltaPart,
)

from kedi_actors.events import new_message_id
from kedi_adapters import retries


def commentary_and_answer(response: ModelResponse) -> tuple[list[str], str]:
    """Without tool calls, the answer is the last message not marked as commentary, if any."""
    retries.check_complete(response.finish_reason)
    messages: list[str] = []
    unmarked = -1
    texts = (part for part in response.parts if isinstance(part, TextPart))
    for (_, phase), parts in itertools.groupby(texts, _id_and_phase):
        if phase != "commentary":
            unmarked = len(messages)
        messages.append("".join(part.content for part in parts))
    if response.tool_calls:
        return messages, ""
    answer = messages.pop(unmarked) if messages else ""
    return messages, answer


def with_distinct_call_ids(response: ModelResponse) -> ModelResponse:
    """Results are journalled by id, and some models give a whole batch the same one."""
    seen = set()
    for call in response.tool_calls:
        if call.tool_call_id in seen:
            call.tool_call_id = new_message_id()
        seen.add(call.tool_call_id)
    return response


def without_tool_notices(messages: Iterable[ModelMessage]) -> list[ModelMessage]:
    """`Agent` records the removal of any tool that was called and isn't one of its own.

    Of the result tool or an invented one that is untrue. It also reaches the model as a system
    message in mid-conversation, which many chat templates refuse.
    """
    kept = []
    for message in messages:
        if isinstance(message, ModelRequest):
            parts = [p for p in message.parts if not isinstance(p, ToolAvailabilityDeltaPart)]
            if len(parts) < len(message.parts):
                message = dataclasses.replace(message, parts=parts)
        kept.append(message)
    return kept


def _id_and_phase(part: TextPart) -> tuple[str | None, str | None]:
    return part.id, (part.provider_details or {}).get("phase")
