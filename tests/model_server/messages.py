"""Anthropic Messages."""

import hashlib
import json
from itertools import dropwhile, groupby

from .history import Refusal, check_adjacent, check_arguments, check_pattern
from .request import Item
from .steps import Text
from .wire import SYSTEM_ROLES, event, halves, system_text, texts, tool_fields

NAME = "messages"
PATH = "/v1/messages"
TOO_LONG = "prompt is too long: {1} tokens > {0} maximum"

_STOP_REASONS = {"length": "max_tokens", "pause": "pause_turn", "refusal": "refusal"}
_SIGNED = "bound_"

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def error(status):
    fallback = "api_error" if status.code >= 500 else "invalid_request_error"
    kind = _ERROR_TYPES.get(status.code, fallback)
    return {"type": "error", "error": {"type": kind, "message": status.message}}


def read(body):
    return {
        "system": system_text(body["messages"], body.get("system")),
        "items": [item for role, blocks in _turns(body) for item in _items(role, blocks)],
        **tool_fields(body.get("tools") or [], "input_schema"),
    }


def _blocks(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _turns(body):
    """The provider reads consecutive messages with the same role as one."""
    for role, messages in groupby(body["messages"], lambda message: message["role"]):
        yield role, [block for message in messages for block in _blocks(message)]


def _items(role, blocks):
    for block in blocks:
        match block["type"]:
            case "text" if role not in SYSTEM_ROLES:
                yield Item(role, block["text"])
            case "tool_use":
                yield Item("call", json.dumps(block["input"]), block["name"], block["id"])
            case "tool_result":
                text = "\n".join(texts(block.get("content")))
                yield Item("result", text, None, block["tool_use_id"], block.get("is_error"))


def check(request):
    for index, message in enumerate(request.body["messages"]):
        if not message["content"]:
            raise Refusal(f"messages.{index} is empty.")
        if not all(text.strip() for text in texts(message["content"])):
            raise Refusal(f"messages.{index} has an empty text block.")
    check_arguments(request)
    for call in request.calls:
        check_pattern("tool_use.id", call.call_id)
    if json.dumps(request.body).count('"cache_control": {') > 4:
        raise Refusal("A maximum of 4 blocks with cache_control may be provided.")
    if request.forces_a_call and (request.body.get("thinking") or {}).get("type") == "enabled":
        raise Refusal("Thinking may not be enabled when tool_choice forces tool use.")
    turns = list(_turns(request.body))
    for _, blocks in turns:
        if any(map(_is_result, dropwhile(_is_result, blocks))):
            raise Refusal("tool_result blocks must come first in their message.")
    check_adjacent(list(_items(role, blocks)) for role, blocks in turns)
    _check_thinking(request, turns)


def _check_thinking(request, turns):
    binding = (request.body.get("thinking") or {}).get("block_binding") or {}
    earlier = []
    for role, blocks in turns:
        if blocks[-1]["type"] == "thinking":
            raise Refusal("The final block in an assistant message cannot be `thinking`.")
        for block in blocks:
            signature = block.get("signature") or ""
            if block["type"] == "thinking" and not signature:
                raise Refusal("thinking.signature: Field required")
            # A signature in a stored fixture wasn't made here, so it can't be checked.
            stale = signature.startswith(_SIGNED) and signature != _sign(request, earlier)
            if stale and binding.get("prefix_mismatch_behavior") != "drop_block":
                raise Refusal("The `thinking` block is bound to a different conversation.")
            earlier += _items(role, [block])


def _sign(request, items):
    """Thinking is bound to the system prompt, the tools and every earlier message."""
    system = [line for line in request.system.splitlines() if "anthropic-billing" not in line]
    said = [(item.kind, item.text) for item in items]
    bound = json.dumps([system, request.tools, request.descriptions, said], sort_keys=True)
    return _SIGNED + hashlib.sha256(bound.encode()).hexdigest()[:16]


def _is_result(block):
    return block["type"] == "tool_result"


def plain(reply, request, new_id):
    content = [_block(part) for part in reply.parts]
    if reply.reasoning is not None:
        signature = _sign(request, request.items)
        content.insert(0, {"type": "thinking", "thinking": reply.reasoning, "signature": signature})
    stop_reason = "tool_use" if reply.calls else "end_turn"
    return {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": content,
        "stop_reason": _STOP_REASONS.get(reply.ending, stop_reason),
        "stop_sequence": None,
        "usage": {
            "input_tokens": reply.input_tokens - reply.cached_tokens,
            "cache_read_input_tokens": reply.cached_tokens,
            "output_tokens": reply.output_tokens,
        },
    }


def _block(part):
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    try:
        arguments = json.loads(part.argument_text)
    except ValueError:
        # Only a stream can carry malformed JSON here. A string is the nearest thing to it.
        arguments = part.argument_text
    return {"type": "tool_use", "id": part.id, "name": part.name, "input": arguments}


def stream(reply, request, new_id):
    whole = plain(reply, request, new_id)
    usage = {**whole["usage"], "output_tokens": 0}
    opening = {**whole, "content": [], "stop_reason": None, "usage": usage}
    yield event("message_start", message=opening)
    calls = iter(reply.calls)
    for index, block in enumerate(whole["content"]):
        match block["type"]:
            case "text":
                blank, deltas = {"text": ""}, _deltas("text_delta", "text", block["text"])
            case "tool_use":
                blank = {"input": {}}
                deltas = _deltas("input_json_delta", "partial_json", next(calls).argument_text)
            case "thinking":
                blank = {"thinking": "", "signature": ""}
                deltas = _deltas("thinking_delta", "thinking", block["thinking"])
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
        yield event("content_block_start", index=index, content_block={**block, **blank})
        for delta in deltas:
            yield event("content_block_delta", index=index, delta=delta)
        yield event("content_block_stop", index=index)
    if reply.ending == "error":
        yield event("error", error={"type": "overloaded_error", "message": "Overloaded."})
    if reply.ending in ("error", "nothing"):
        return
    ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    counts = {name: count for name, count in whole["usage"].items() if name.endswith("_tokens")}
    yield event("message_delta", delta=ending, usage=counts)
    yield event("message_stop")


def _deltas(kind, field, text):
    return [{"type": kind, field: half} for half in halves(text)]
