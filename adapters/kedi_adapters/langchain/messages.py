"""Between LangChain's messages and the runtime's.

A part's `data` is the content block that it came from, less what the part itself holds. Any other
block is an `Opaque`, as are the fields that providers' packages keep beside the content.
"""

import base64
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

from kedi_actors.adapter import (
    Attachment,
    Finish,
    Message,
    Opaque,
    Part,
    Reply,
    Text,
    Tokens,
    ToolCall,
    ToolResult,
    finish_for,
    text,
)

AS_WRITTEN = "kedi_actors_arguments"
"""The one key of an object that stands for arguments which LangChain would have refused."""

_ID_AND_ARGUMENTS = {
    "tool_use": ("id", "input"),
    "function_call": ("call_id", "arguments"),
    "tool_call": ("id", "args"),
    "invalid_tool_call": ("id", "args"),
}
_FIELDS = "message_fields"
_READ_BACK = ("model_provider", "output_version", "container")
_HELD_BY_PARTS = ("tool_calls", "function_call", "refusal", "parsed")
# A package's own word comes last, as it has none for some endings.
_ENDINGS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "normalized_finish_reason")


def write(messages: Iterable[Message], is_anthropic: bool) -> list[AnyMessage]:
    written: list[AnyMessage] = []
    for message in messages:
        if isinstance(message, Reply):
            written.append(ai_message(message, is_anthropic))
            continue
        written += [tool_message(result, is_anthropic) for result in message.results]
        blocks: list[Any] = []
        for result in () if is_anthropic else message.results:
            if result.attachments:  # Most providers take these only from the user.
                said = f"Attached to the result of {result.tool_name} ({result.call_id}):"
                blocks += _blocks([said], result.attachments)
        if message.inputs:
            # Anthropic's cache matches whole blocks, so later input mustn't change an earlier one.
            texts = message.texts if is_anthropic else [message.text]
            blocks += _blocks(texts, message.attachments)
        if blocks:
            written.append(HumanMessage(blocks if is_anthropic or blocks[1:] else message.text))
    return written


def tool_message(result: ToolResult, with_attachments: bool = False) -> ToolMessage:
    attached = with_attachments and result.attachments
    return ToolMessage(
        _blocks([result.text], attached) if attached else result.text,
        tool_call_id=result.call_id,
        status="error" if result.is_error else "success",
    )


def _blocks(texts: Iterable[str], attachments: Iterable[Attachment]) -> list[Any]:
    blocks = [{"type": "text", "text": each} for each in texts]
    for each in attachments:
        kind = {"type": "image"} if each.is_image else {"type": "file", "filename": "attached.pdf"}
        data = base64.b64encode(each.data).decode()
        blocks.append(kind | {"base64": data, "mime_type": each.media_type})
    return blocks


def ai_message(reply: Reply, as_blocks: bool = False) -> AIMessage:
    blocks: list[Any] = []
    fields: dict[str, Any] = {}
    for part in reply.parts:
        data = part.data and _from_json(part.data)
        if isinstance(part, Text):
            plain = {"type": "text", "text": part.text}
            blocks += data if isinstance(data, list) else [plain | (data or {})]
        elif isinstance(part, Opaque):
            if data.get("type") == _FIELDS:
                fields = data[_FIELDS]
            else:
                blocks.append(data)
        elif data:
            id_key, key = _ID_AND_ARGUMENTS[data["type"]]
            arguments = part.arguments_json if key == "arguments" else part.arguments
            blocks.append(data | {id_key: part.id, "name": part.name, key: arguments})
    # Some servers take only a string, but OpenAI's package would send an empty one as a message.
    is_plain = blocks and all(block.keys() == {"type", "text"} for block in blocks)
    calls = [{"id": call.id, "name": call.name, "args": call.arguments} for call in reply.calls]
    return AIMessage(
        reply.text if is_plain and not as_blocks else blocks, tool_calls=calls, **fields
    )


def read(message: AIMessage) -> Reply:
    metadata, extra = message.response_metadata, message.additional_kwargs
    parts = list(_parts(message))
    kept = {name: value for name, value in extra.items() if value and name not in _HELD_BY_PARTS}
    if kept or any(part.data for part in parts):
        read_back = {name: metadata[name] for name in _READ_BACK if metadata.get(name)}
        fields = {"additional_kwargs": kept, "response_metadata": read_back}
        parts.insert(0, Opaque(_to_json({"type": _FIELDS, _FIELDS: fields})))
    finishes = (finish_for(metadata.get(name)) for name in _ENDINGS)
    finish: Finish = next((each for each in finishes if each != "stop"), "stop")
    if reason := extra.get("refusal") or (metadata.get("stop_details") or {}).get("explanation"):
        parts += [] if Text(reason) in parts else [Text(reason)]
    return Reply(parts, _tokens(message), finish)


def _parts(message: AIMessage) -> Iterator[Part]:
    content = [message.content] if isinstance(message.content, str) else message.content
    blocks = [{"type": "text", "text": b} if isinstance(b, str) else b for b in content if b]
    # A block's place in a stream means nothing later, and providers refuse it.
    blocks = [{name: value for name, value in b.items() if name != "index"} for b in blocks]
    calls: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
    for (kind, _, phase), group in itertools.groupby(_to_json(blocks), _message_of):
        if kind == "text":
            yield _text(list(group), phase == "commentary")
        elif kind == "refusal":
            yield from (Text(block.get("refusal") or block.get("text") or "") for block in group)
        elif kind in _ID_AND_ARGUMENTS:
            id_key, key = _ID_AND_ARGUMENTS[kind]
            for block in group:
                if call := next((c for c in calls if c["id"] == block.get(id_key)), None):
                    calls.remove(call)
                    left_out = (id_key, key, "name", "error", "partial_json")
                    data = {name: value for name, value in block.items() if name not in left_out}
                    yield _call(call, data | {"type": kind.removeprefix("invalid_")})
        else:
            is_reasoning = "reasoning" in kind or "thinking" in kind
            yield from (Opaque(block, is_reasoning) for block in group)
    yield from map(_call, calls)


def _message_of(block: dict[str, Any]) -> tuple[str, Any, Any]:
    return block.get("type", ""), block.get("id"), block.get("phase")


def _text(blocks: list[dict[str, Any]], is_commentary: bool) -> Text:
    """One message may come in pieces, each with its own citations or signature."""
    whole = "".join(block["text"] for block in blocks)
    if all(block.keys() == {"type", "text"} for block in blocks):
        return Text(whole)
    if len(blocks) > 1:
        return Text(whole, is_commentary, [block for block in blocks if block["text"].strip()])
    return Text(whole, is_commentary, {k: v for k, v in blocks[0].items() if k != "text"})


def _call(call: dict[str, Any], data: Any = None) -> ToolCall:
    arguments = call["args"]
    if isinstance(arguments, dict):
        # NaN is kept, for the runtime to refuse.
        arguments = arguments.get(AS_WRITTEN) or json.dumps(arguments, ensure_ascii=False)
    return ToolCall(call["id"] or "", call["name"] or "", arguments, data)


def _tokens(message: AIMessage) -> Tokens:
    usage: Any = message.usage_metadata or {}
    details, metadata = usage.get("input_token_details") or {}, message.response_metadata
    own = metadata.get("usage") or {}  # As Anthropic gave it.

    def count(*kinds: str) -> int:  # langchain-openai puts the service tier before the kind.
        return sum(tokens or 0 for kind, tokens in details.items() if kind.endswith(kinds))

    return Tokens(
        usage.get("input_tokens", 0),
        usage.get("output_tokens", 0),
        count("cache_read"),
        # langchain-anthropic moves the count from the first to the others if it knows the lifetime.
        count("cache_creation", "5m_input_tokens", "1h_input_tokens"),
        (own.get("cache_creation") or {}).get("ephemeral_1h_input_tokens")
        or count("1h_input_tokens"),
        own.get("speed") or own.get("service_tier") or metadata.get("service_tier"),
    )


def _to_json(value: object) -> Any:
    def encode(other: object) -> object:  # Bedrock's redacted reasoning is bytes.
        if isinstance(other, bytes):
            return {"__bytes__": base64.b64encode(other).decode()}
        return str(other)

    return json.loads(text.clean(json.dumps(value, ensure_ascii=False, default=encode)))


def _from_json(data: object) -> Any:
    """A copy, since providers' packages write to the blocks that they are given."""

    def decode(found: dict[str, Any]) -> object:
        return base64.b64decode(found["__bytes__"]) if found.keys() == {"__bytes__"} else found

    return json.loads(json.dumps(data), object_hook=decode)
