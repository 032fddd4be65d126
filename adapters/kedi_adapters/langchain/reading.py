"""Reading a model's reply."""

import itertools
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from kedi_actors.events import new_message_id
from kedi_actors.port import Answer, ToolCall
from kedi_adapters.retries import check_complete

_CALL_BLOCKS = ("tool_use", "function_call", "tool_call", "invalid_tool_call")


def calls_in(reply: AIMessage) -> list[ToolCall]:
    """With those whose arguments aren't JSON, which the runtime answers with an error."""
    return [ToolCall(c["id"], c["name"] or "", c["args"] or {}) for c in _raw_calls(reply)]


def commentary_and_answer(reply: AIMessage) -> tuple[list[str], Answer]:
    """The answer is the last call's arguments, or else the last text not marked as commentary."""
    content = [reply.content] if isinstance(reply.content, str) else reply.content
    blocks = [{"type": "text", "text": b} if isinstance(b, str) else b for b in content]
    texts = (block for block in blocks if block.get("type") == "text")
    messages = [
        (phase, "".join(block["text"] for block in group))
        for (_, phase), group in itertools.groupby(texts, lambda b: (b.get("id"), b.get("phase")))
    ]
    metadata = reply.response_metadata
    check_complete(metadata.get("normalized_finish_reason") or metadata.get("finish_reason"))
    if calls := _raw_calls(reply):
        return [text for _, text in messages], calls[-1]["args"] or {}
    unmarked = [index for index, (phase, _) in enumerate(messages) if phase != "commentary"]
    answer = messages.pop(max(unmarked, default=-1))[1] if messages else ""
    return [text for _, text in messages], answer


def with_distinct_ids(reply: AIMessage, history: Sequence[BaseMessage]) -> AIMessage:
    """A graph overwrites the message whose id comes again, and results are journalled by id."""
    if any(message.id == reply.id for message in history):
        reply = reply.model_copy(update={"id": new_message_id()})
    ids = [call["id"] for call in _raw_calls(reply)]
    if all(ids) and len(set(ids)) == len(ids):
        return reply
    reply = reply.model_copy(deep=True)
    for call in _raw_calls(reply):
        call["id"] = new_message_id()
    if isinstance(reply.content, list):  # Providers' packages write these again from the calls.
        reply.content = [
            b for b in reply.content if isinstance(b, str) or b.get("type") not in _CALL_BLOCKS
        ]
    return reply


def _raw_calls(reply: AIMessage) -> list[Any]:
    return [*reply.tool_calls, *reply.invalid_tool_calls]
