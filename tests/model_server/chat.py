"""OpenAI chat completions."""

import json
import time

from .history import check_adjacent, check_pairs
from .request import Item
from .steps import Text
from .wire import SYSTEM_ROLES, halves, openai_error, system_text, texts, tool_fields

NAME = "chat"
PATH = "/v1/chat/completions"
error = openai_error


def read(body):
    functions = [tool.get("function", {}) for tool in body.get("tools") or []]
    return {
        "system": system_text(body["messages"]),
        "items": [item for message in body["messages"] for item in _items(message)],
        **tool_fields(functions, "parameters"),
    }


def _items(message):
    role, said = message["role"], texts(message.get("content"))
    if role in SYSTEM_ROLES:
        return []
    if role == "tool":
        return [Item("result", "\n".join(said), call_id=message["tool_call_id"])]
    calls = [
        Item("call", call["function"]["arguments"], call["function"]["name"], call["id"])
        for call in message.get("tool_calls") or []
    ]
    # Some clients write "" for "no text" beside their calls.
    return [Item(role, text) for text in said if text or not calls] + calls


def check(request):
    check_pairs(request.items)
    check_adjacent(_items(message) for message in request.body["messages"])


def plain(reply, request, new_id):
    said = [part.text for part in reply.parts if isinstance(part, Text)]
    message = {"role": "assistant", "content": "\n".join(said) if said else None}
    if reply.reasoning is not None:
        message["reasoning_content"] = reply.reasoning
    if reply.calls:
        message["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.argument_text},
            }
            for call in reply.calls
        ]
    natural = "tool_calls" if reply.calls else "stop"
    finish_reason = "length" if reply.ending == "length" else natural
    return {
        "id": new_id("chatcmpl"),
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request.model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {
            "prompt_tokens": reply.input_tokens,
            "completion_tokens": reply.output_tokens,
            "total_tokens": reply.input_tokens + reply.output_tokens,
        },
    }


def stream(reply, request, new_id):
    whole = plain(reply, request, new_id)
    [choice] = whole["choices"]

    def chunk(choices, usage=None):
        data = {**whole, "object": "chat.completion.chunk", "choices": choices, "usage": usage}
        return f"data: {json.dumps(data)}\n\n"

    for delta in _deltas(choice["message"]):
        yield chunk([{"index": 0, "delta": delta, "finish_reason": None}])
    yield chunk([{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}])
    if (request.body.get("stream_options") or {}).get("include_usage"):
        yield chunk([], whole["usage"])
    yield "data: [DONE]\n\n"


def _deltas(message):
    yield {"role": "assistant", "content": None if message["content"] is None else ""}
    for field in ("reasoning_content", "content"):
        for half in halves(message.get(field) or ""):
            yield {field: half}
    for index, call in enumerate(message.get("tool_calls", [])):
        opening = {**call, "function": {**call["function"], "arguments": ""}}
        yield {"tool_calls": [{"index": index, **opening}]}
        for half in halves(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": half}}]}
