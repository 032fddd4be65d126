"""OpenAI chat completions."""

import json
import time
from itertools import pairwise

from .history import Refusal, check_adjacent, check_arguments, check_length
from .request import Item
from .steps import OVERLOADED, Text
from .wire import SYSTEM_ROLES, halves, openai_error, system_text, texts, tool_fields

NAME = "chat"
PATH = "/v1/chat/completions"
TOO_LONG = (
    "This model's maximum context length is {} tokens. However, your messages resulted in {}."
)
error = openai_error

_FINISH_REASONS = {"length": "length", "malformed": "malformed_function_call"}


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
    messages = request.body["messages"]
    check_adjacent(map(_items, messages))
    check_arguments(request)
    check_length("tools", request.tools, 128)
    for call in request.calls:
        check_length("tool_calls.id", call.call_id, 40)
    # As the chat templates of Gemma and Mistral do.
    if any(a["role"] == b["role"] in ("user", "assistant") for a, b in pairwise(messages)):
        raise Refusal("Conversation roles must alternate user/assistant/user/assistant/...")


def plain(reply, request, new_id):
    said = [part.text for part in reply.parts if isinstance(part, Text)]
    message = {"role": "assistant", "content": "\n".join(said) if said else None}
    if reply.ending == "refusal":
        message |= {"content": None, "refusal": message["content"]}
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
    finish_reason = _FINISH_REASONS.get(reply.ending, "tool_calls" if reply.calls else "stop")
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
    if reply.ending == "error":
        yield f"data: {json.dumps(error(OVERLOADED))}\n\n"
    if reply.ending in ("error", "nothing"):
        return
    yield chunk([{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}])
    if (request.body.get("stream_options") or {}).get("include_usage"):
        yield chunk([], whole["usage"])
    yield "data: [DONE]\n\n"


def _deltas(message):
    yield {"role": "assistant", "content": None if message["content"] is None else ""}
    for field in ("reasoning_content", "content", "refusal"):
        for half in halves(message.get(field) or ""):
            yield {field: half}
    for index, call in enumerate(message.get("tool_calls", [])):
        opening = {**call, "function": {**call["function"], "arguments": ""}}
        yield {"tool_calls": [{"index": index, **opening}]}
        for half in halves(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": half}}]}
