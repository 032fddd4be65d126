"""OpenAI Responses. Nothing is stored, so each request must carry its whole history."""

import time
from itertools import pairwise

from .history import Refusal, check_length
from .request import Item
from .steps import Call
from .wire import event, halves, openai_error, system_text, texts, tool_fields

NAME = "responses"
PATH = "/v1/responses"
TOO_LONG = "Your input exceeds the context window of this model."
error = openai_error

_AFTER = "_after_"
"""An item's id names the reasoning that led to it, so the server needn't remember."""

_ENDINGS = {
    "length": {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}},
    "error": {"status": "failed", "error": {"code": "server_error", "message": "Overloaded."}},
    "nothing": {"status": "in_progress"},
}


def read(body):
    entries = body["input"]
    if isinstance(entries, str):
        entries = [{"role": "user", "content": entries}]
    messages = [entry for entry in entries if entry.get("type", "message") == "message"]
    return {
        "system": system_text(messages, body.get("instructions")),
        "items": [item for entry in entries for item in _items(entry)],
        **tool_fields(_tools(body, *entries), "parameters"),
    }


def _tools(*holders):
    """Tools may also be listed in the input, and either list may group them in namespaces."""
    return [
        tool
        for holder in holders
        for entry in holder.get("tools") or []
        for tool in (_tools(entry) if entry.get("type") == "namespace" else [entry])
    ]


def _items(entry):
    match entry.get("type", "message"):
        case "message" if entry["role"] in ("user", "assistant"):
            return [Item(entry["role"], text) for text in texts(entry["content"])]
        case "function_call":
            return [Item("call", entry["arguments"], entry["name"], entry["call_id"])]
        case "custom_tool_call":
            return [Item("call", entry["input"], entry["name"], entry["call_id"])]
        case "function_call_output" | "custom_tool_call_output":
            return [Item("result", "\n".join(texts(entry["output"])), call_id=entry["call_id"])]
    return []


def check(request):
    for call in request.calls:
        check_length("call_id", call.call_id, 64)
    entries = request.body["input"]
    for before, entry in pairwise([{}, *([] if isinstance(entries, str) else entries), {}]):
        is_output = entry.get("role") == "assistant" or entry.get("type", "").endswith("_call")
        if before.get("type") == "reasoning" and not (
            is_output or entry.get("type") == "reasoning"
        ):
            raise Refusal("A 'reasoning' item was provided without its required following item.")
        _, _, needed = (entry.get("id") or "").partition(_AFTER)
        if needed and before.get("id") != needed:
            raise Refusal(f"{entry['id']} was provided without its required 'reasoning' item.")


def plain(reply, request, new_id):
    output = [_output(part, new_id) for part in reply.parts]
    if reply.ending == "refusal":
        output[0]["content"] = [{"type": "refusal", "refusal": reply.parts[0].text}]
    if reply.reasoning is not None:
        reasoning = {
            "type": "reasoning",
            "id": new_id("rs"),
            "summary": [{"type": "summary_text", "text": reply.reasoning}],
            "encrypted_content": new_id("encrypted"),
        }
        if output:
            output[0]["id"] += _AFTER + reasoning["id"]
        output.insert(0, reasoning)
    return {
        "id": new_id("resp"),
        "object": "response",
        "created_at": int(time.time()),
        **_ENDINGS.get(reply.ending, {"status": "completed"}),
        **({"error": {"code": reply.error_code, "message": "No."}} if reply.error_code else {}),
        "model": request.model,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": reply.input_tokens,
            "input_tokens_details": {"cached_tokens": reply.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": reply.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": reply.input_tokens + reply.output_tokens,
        },
    }


def _output(part, new_id):
    if isinstance(part, Call):
        return {
            "type": "custom_tool_call" if part.is_freeform else "function_call",
            "id": new_id("ctc" if part.is_freeform else "fc"),
            "status": "completed",
            "call_id": part.id,
            "name": part.name,
            "input" if part.is_freeform else "arguments": part.argument_text,
        }
    return {
        "type": "message",
        "id": new_id("msg"),
        "status": "completed",
        "role": "assistant",
        "phase": part.phase,
        "content": [{"type": "output_text", "text": part.text, "annotations": []}],
    }


def stream(reply, request, new_id):
    for number, (kind, fields) in enumerate(_events(plain(reply, request, new_id))):
        yield event(f"response.{kind}", sequence_number=number, **fields)


def _events(whole):
    opening = {**whole, "status": "in_progress", "output": [], "usage": None, "error": None}
    yield "created", {"response": opening}
    yield "in_progress", {"response": opening}
    for index, item in enumerate(whole["output"]):
        blank, fill = _STREAMED[item["type"]]
        opened = {**item, **blank, "status": "in_progress"}
        yield "output_item.added", {"output_index": index, "item": opened}
        for kind, fields in fill(item):
            yield kind, {"output_index": index, "item_id": item["id"], **fields}
        yield "output_item.done", {"output_index": index, "item": item}
    if whole["status"] != "in_progress":
        yield whole["status"], {"response": whole}


def _fill_message(item):
    [part], at = item["content"], {"content_index": 0}
    kind, field = part["type"], "refusal" if "refusal" in part else "text"
    yield "content_part.added", {**at, "part": {**part, field: ""}}
    for half in halves(part[field]):
        yield f"{kind}.delta", {**at, "delta": half, "logprobs": []}
    yield f"{kind}.done", {**at, field: part[field], "logprobs": []}
    yield "content_part.done", {**at, "part": part}


def _fill_reasoning(item):
    [part], at = item["summary"], {"summary_index": 0}
    yield "reasoning_summary_part.added", {**at, "part": {**part, "text": ""}}
    for half in halves(part["text"]):
        yield "reasoning_summary_text.delta", {**at, "delta": half}
    yield "reasoning_summary_text.done", {**at, "text": part["text"]}
    yield "reasoning_summary_part.done", {**at, "part": part}


def _fill_call(item):
    for half in halves(item["arguments"]):
        yield "function_call_arguments.delta", {"delta": half}
    yield "function_call_arguments.done", {"name": item["name"], "arguments": item["arguments"]}


def _fill_freeform_call(item):
    for half in halves(item["input"]):
        yield "custom_tool_call_input.delta", {"delta": half}
    yield "custom_tool_call_input.done", {"input": item["input"]}


# For each type of item: the field that starts blank, and the events that fill it.
_STREAMED = {
    "message": ({"content": []}, _fill_message),
    "reasoning": ({"summary": []}, _fill_reasoning),
    "function_call": ({"arguments": ""}, _fill_call),
    "custom_tool_call": ({"input": ""}, _fill_freeform_call),
}
