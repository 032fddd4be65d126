# mypy: disable-error-code="import-untyped"
"""Between DSPy's messages and the runtime's.

A part's `data` is DSPy's own JSON for it, and under "item" what DSPy drops of OpenAI's.
"""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from dspy import lm15
from dspy._vendor.lm15.serde import part_from_dict, part_to_dict

from kedi_actors.adapter import (
    Finish,
    Message,
    Opaque,
    Part,
    Reply,
    Text,
    Tokens,
    ToolCall,
    finish_for,
    text,
)


def write(messages: Iterable[Message], is_anthropic: bool) -> list[lm15.Message]:
    written = []
    for message in messages:
        if isinstance(message, Reply):
            written.append(lm15.Message.assistant([_written(part) for part in message.parts]))
            continue
        results = [
            lm15.tool_result(each.call_id, each.text, name=each.tool_name, is_error=each.is_error)
            for each in message.results
        ]
        written += [lm15.Message.tool(results)] if results else []
        # Anthropic's cache matches whole blocks, so later input mustn't change an earlier one.
        said = [lm15.TextPart(each) for each in (message.texts if is_anthropic else [message.text])]
        if results and is_anthropic:
            # Results are the user's there, but DSPy has no message that holds both them and text.
            object.__setattr__(written[-1], "parts", (*results, *said))
        elif message.inputs:
            written.append(lm15.Message.user(said))
    return written


def _written(part: Part) -> Any:
    fields: dict[str, Any] = {}
    if isinstance(part, Text):
        fields = {"type": "text", "text": part.text}
    elif isinstance(part, ToolCall):
        fields = {"type": "tool_call", "id": part.id, "name": part.name, "input": part.arguments}
    return part_from_dict(fields | (part.data or {}))


def as_items(messages: Iterable[Message]) -> Iterator[dict[str, Any]]:
    """For OpenAI's Responses API. DSPy leaves out the ids that tie items to their reasoning."""
    for message in messages:
        if not isinstance(message, Reply):
            for each in message.results:
                yield {"type": "function_call_output", "call_id": each.call_id, "output": each.text}
            yield from [{"role": "user", "content": message.text}] if message.inputs else []
            continue
        for part in message.parts:
            item = (part.data or {}).get("item", {})
            if isinstance(part, Text):
                content = [{"type": "output_text", "text": part.text, "annotations": []}]
                yield {"type": "message", "role": "assistant", "content": content, **item}
            elif isinstance(part, ToolCall):
                call = {"call_id": part.id, "name": part.name, "arguments": part.arguments_json}
                yield {"type": "function_call", **call, **item}
            elif item:
                yield item


def read(response: lm15.Response) -> Reply:
    body = response.provider_data or {}
    parts = list(_parts(response, body))
    if reason := (body.get("stop_details") or {}).get("explanation"):
        parts.append(Text(reason))
    return Reply(parts, tokens_in(response), _finish(response, body))


def _parts(response: lm15.Response, body: Any) -> Iterator[Part]:
    """DSPy drops the bounds and phases of OpenAI's messages, and rewrites odd arguments."""
    written = _arguments_in(body)
    as_written = iter(written if len(written) == len(response.tool_calls) else ())
    items = _items_in(body)
    # No provider is sent citations again.
    parts: list[Any] = [
        (p, next(items[p.type], {})) for p in response.message.parts if p.type != "citation"
    ]
    for (kind, _), group in itertools.groupby(
        parts, lambda pair: (pair[0].type, pair[1].get("id"))
    ):
        pieces = [(part, _data(part, item)) for part, item in group]
        if kind in ("text", "refusal"):
            data: Any = next((data for _, data in reversed(pieces) if data), {})
            is_commentary = data.get("item", {}).get("phase") == "commentary"
            yield Text("".join(part.text for part, _ in pieces), is_commentary, data or None)
        elif kind == "tool_call":
            for call, data in pieces:
                yield ToolCall(call.id, call.name, next(as_written, call.input), data or None)
        else:
            yield from (Opaque(data) for _, data in pieces)


def _data(part: Any, item: dict[str, Any]) -> Any:
    data = part_to_dict(part)
    if part.type in ("text", "refusal", "tool_call"):
        data = {"continuation": data["continuation"]} if part.continuation else {}
        item = {name: item[name] for name in ("id", "phase") if item.get(name)}
    return json.loads(text.json_line(data | ({"item": item} if item else {})))


def _items_in(body: Any) -> dict[str, Iterator[Any]]:
    """For each kind of part, the items of OpenAI's that DSPy makes them from."""
    found: dict[str, list[Any]] = defaultdict(list)
    for item in body.get("output") or ():
        if item.get("type") == "message":
            found["text"] += [item for piece in item["content"] if "text" in piece]
        elif kind := {"function_call": "tool_call", "reasoning": "thinking"}.get(item.get("type")):
            found[kind].append(item)
    return defaultdict(lambda: iter(()), {kind: iter(each) for kind, each in found.items()})


def _arguments_in(body: Any) -> list[Any]:
    match body:
        case {"choices": [{"message": {"tool_calls": list(calls)}}]}:
            return [(call.get("function") or {}).get("arguments") for call in calls]
        case {"output": list(items)}:
            return [item.get("arguments") for item in items if item.get("type") == "function_call"]
        case {"content": list(blocks)}:
            return [json.dumps(b.get("input")) for b in blocks if b.get("type") == "tool_use"]
    return []


def _finish(response: lm15.Response, body: Any) -> Finish:
    """DSPy says "tool_call" of a pause, and of any response with a call, even one cut off."""
    if response.message.first(lm15.RefusalPart):
        return "refusal"
    match body:
        case (
            {"stop_reason": str(reason)}
            | {"incomplete_details": {"reason": str(reason)}}
            | {"choices": [{"finish_reason": str(reason)}]}
            | {"candidates": [{"finishReason": str(reason)}]}
        ) if finish_for(reason) != "stop":
            return finish_for(reason)
    return finish_for(response.finish_reason)


def tokens_in(response: lm15.Response) -> Tokens:
    usage, body = response.usage, response.provider_data or {}
    reported = body.get("usage") or {}
    sent, read, wrote = usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens
    if sent is None:  # DSPy gives no count if a Messages server leaves out a cache figure.
        sent = sum(count or 0 for count in (reported.get("input_tokens"), read, wrote))
    return Tokens(
        sent,
        usage.output_tokens or 0,
        read or 0,
        wrote or 0,
        (reported.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0,
        body.get("service_tier") or reported.get("service_tier"),
    )
