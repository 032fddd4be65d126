"""Anthropic's Messages format: from the rendered transcript, and from a stream of events."""

import base64
from collections.abc import Iterable, Iterator
from typing import Any

from kedi_actors.adapter import (
    Attachment,
    Gathered,
    Message,
    Opaque,
    Part,
    Prompt,
    ProviderError,
    Reply,
    Text,
    Tokens,
    ToolCall,
    ToolResult,
    finish_for,
    text,
)
from kedi_adapters.pieces import Pieces
from kedi_adapters.provider import ENDED_EARLY, Json

CONTEXT = "kedi_context"
"""The key under which a block of reasoning names what it was made for. It's never sent."""
_REASONING = ("thinking", "redacted_thinking")
_DELTAS = {
    "text": "text_delta",
    "thinking": "thinking_delta",
    "signature": "signature_delta",
    "partial_json": "input_json_delta",
}


def message(each: Message) -> Json:
    if not isinstance(each, Prompt):
        return {"role": "assistant", "content": [_block(part) for part in each.parts]}
    said = [*text_blocks(each.texts), *map(_media, each.attachments)]
    return {"role": "user", "content": [*map(_result, each.results), *said]}


def _result(result: ToolResult) -> Json:
    media = list(map(_media, result.attachments))
    return {
        "type": "tool_result",
        "tool_use_id": result.call_id,
        "content": text_blocks([result.text]) + media if media else result.text,
        "is_error": result.is_error,
    }


def _media(attachment: Attachment) -> Json:
    data = base64.b64encode(attachment.data).decode()
    source = {"type": "base64", "media_type": attachment.media_type, "data": data}
    return {"type": "image" if attachment.is_image else "document", "source": source}


def result_in(block: Json) -> ToolResult:
    """What Claude Code answered to a call. `Read` may have given images or a PDF."""
    content, files = block.get("content") or "", Gathered()

    def words(part: Json) -> str:
        if source := part.get("source"):
            return files.add(base64.b64decode(source["data"]), source["media_type"])
        return str(part.get("text", f"[{part['type']}]"))

    said = content if isinstance(content, str) else "\n".join(map(words, content))
    status: Any = "failed" if block.get("is_error") else "completed"
    return ToolResult(block["tool_use_id"], said, status, attachments=files.attachments)


def text_blocks(texts: Iterable[str]) -> list[Json]:
    return [{"type": "text", "text": text} for text in texts]


def blocks_in(messages: Iterable[Json]) -> Iterator[Json]:
    for each in messages:
        content = each.get("content") or []
        yield from text_blocks([content]) if isinstance(content, str) else content


def _block(part: Part) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, ToolCall):
        return {"type": "tool_use", "id": part.id, "name": part.name, "input": part.arguments}
    return dict(part.data)


def watch(pieces: Pieces, event: Json) -> None:
    match event:
        case {"content_block": {"type": "text", "text": piece}} | {"delta": {"text": piece}}:
            pieces.add(piece)
        case {"content_block": _}:
            pieces.end_message()


def read(events: Iterable[Json], context: str) -> Reply:
    blocks: dict[int, Json] = {}
    usage: Json = {}
    ending: Json = {}
    try:
        for event in events:
            reported = event.get("message", event).get("usage") or {}
            usage |= {kind: count for kind, count in reported.items() if count is not None}
            match event:
                case {"type": "content_block_start", "index": index, "content_block": block}:
                    blocks[index] = block
                case {"type": "content_block_delta", "index": index, "delta": delta}:
                    for field in delta.keys() & _DELTAS:
                        blocks[index][field] = blocks[index].get(field, "") + delta[field]
                case {"type": "message_delta", "delta": delta}:
                    ending = delta
                case {"type": "message_stop"}:
                    parts = _parts(blocks.values(), context)
                    if reason := (ending.get("stop_details") or {}).get("explanation"):
                        parts.append(Text(reason))
                    return Reply(parts, _tokens(usage), finish_for(ending.get("stop_reason")))
        raise ProviderError(ENDED_EARLY)
    except ProviderError as error:
        error.tokens = _tokens(usage)
        raise


def _parts(blocks: Iterable[Json], context: str) -> list[Part]:
    parts: list[Part] = []
    for block in blocks:
        written = block.pop("partial_json", None)
        if block["type"] == "tool_use":
            parts.append(ToolCall(block["id"], block["name"], written or block["input"]))
        elif block["type"] in _REASONING:
            parts.append(Opaque(block | {CONTEXT: context}))
        elif block["type"] != "text":
            if written:
                block["input"] = ToolCall("", "", written).arguments
            parts.append(Opaque(block, is_reasoning=False))
        elif parts and isinstance(last := parts[-1], Text):  # Neighbours are one message.
            parts[-1] = Text(last.text + block["text"])
        else:
            parts.append(Text(block["text"]))
    return parts


def _tokens(usage: Json) -> Tokens:
    cached = usage.get("cache_read_input_tokens", 0)
    written = usage.get("cache_creation_input_tokens", 0)
    return Tokens(
        usage.get("input_tokens", 0) + cached + written,
        usage.get("output_tokens", 0),
        cached,
        written,
        usage.get("cache_creation", {}).get("ephemeral_1h_input_tokens") or 0,
        usage.get("service_tier"),
    )


def events(reply: Reply, message_id: str, model: str) -> Iterator[Json]:
    """The stream that `read` would make this reply of."""
    # The runtime compacts, so Claude Code must never think that its own history is too long.
    usage = {"input_tokens": 1, "output_tokens": 1}
    opening = {"id": message_id, "type": "message", "role": "assistant", "model": model}
    yield {"type": "message_start", "message": {**opening, "content": [], "usage": usage}}
    for index, part in enumerate(reply.parts):
        block = _block(part)
        streamed = {field: block[field] for field in _DELTAS if field in block}
        block |= dict.fromkeys(streamed, "")
        if "input" in block:
            streamed["partial_json"], block["input"] = text.json_line(block["input"]), {}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for field, value in streamed.items():
            delta = {"type": _DELTAS[field], field: value}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": "tool_use" if reply.calls else "end_turn"}
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}
