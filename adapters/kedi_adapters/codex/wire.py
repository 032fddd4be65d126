"""OpenAI's Responses format: from the rendered transcript, and from a stream of events."""

import base64
from collections.abc import Iterable, Iterator, Mapping

from kedi_actors.adapter import (
    Attachment,
    Finish,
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
    new_id,
    text,
)
from kedi_adapters.pieces import Pieces
from kedi_adapters.provider import ENDED_EARLY, Json

SCRIPT_TOOLS = ("exec", "wait")
SCRIPT_RUNS_ON = "Script running with cell ID"
_FREEFORM_TOOLS = ("exec", "apply_patch")
_BY_A_SCRIPT = "script_"


def id_for_a_scripts_call() -> str:
    return _BY_A_SCRIPT + new_id()


def is_a_scripts(call_id: str) -> bool:
    return call_id.startswith(_BY_A_SCRIPT)


def items(messages: Iterable[Message], interim: Mapping[str, str]) -> Iterator[Json]:
    """The calls that a script made are left out where its own output speaks for them."""
    kinds: dict[str, str] = {}
    held: dict[str, Json] = {}
    spoken_for = False
    for message in messages:
        if not isinstance(message, Prompt):
            for part in message.parts:
                item = _item(part)
                if isinstance(part, ToolCall):
                    kinds[part.id] = item["type"]
                if isinstance(part, ToolCall) and is_a_scripts(part.id):
                    held[part.id] = item
                else:
                    yield item
            continue
        if scripts := [each for each in message.results if each.tool_name in SCRIPT_TOOLS]:
            spoken_for = all(map(_has_ended, scripts))
        for result in message.results:
            if call := held.pop(result.call_id, None):
                is_told = spoken_for and _has_ended(result) and not result.attachments
                if is_told or result.call_id in interim:
                    continue
                yield call
            kind = f"{kinds[result.call_id]}_output"
            said = interim.get(result.call_id, result.text)
            output = _content([said], result.attachments) if result.attachments else said
            yield {"type": kind, "call_id": result.call_id, "output": output}
        if message.inputs:
            content = _content(message.texts, message.attachments)
            yield {"type": "message", "role": "user", "content": content}


def _content(texts: Iterable[str], attachments: Iterable[Attachment]) -> list[Json]:
    content = [{"type": "input_text", "text": each} for each in texts]
    for each in attachments:
        url = f"data:{each.media_type};base64,{base64.b64encode(each.data).decode()}"
        if each.is_image:
            content.append({"type": "input_image", "image_url": url, "detail": "auto"})
        else:
            content.append({"type": "input_file", "file_data": url, "filename": "attachment.pdf"})
    return content


def _has_ended(result: ToolResult) -> bool:
    return result.status in ("completed", "failed") and SCRIPT_RUNS_ON not in result.text


def _item(part: Part) -> Json:
    if isinstance(part, Opaque):
        return dict(part.data)
    kept = part.data or {}
    if isinstance(part, Text):
        content = [{"type": "output_text", "text": part.text, "annotations": []}]
        phase = {"phase": "commentary"} if part.commentary else {}
        return {**kept, **phase, "type": "message", "role": "assistant", "content": content}
    call, arguments = {**kept, "call_id": part.id, "name": part.name}, part.arguments
    is_freeform = part.name in _FREEFORM_TOOLS and isinstance(arguments.get("input"), str)
    if kept.get("type") == "custom_tool_call" or (is_freeform and not kept):
        return call | {"type": "custom_tool_call", "input": arguments["input"]}
    written = part.arguments_json if part.is_well_formed else text.json_line(arguments)
    return call | {"type": "function_call", "arguments": written}


def words(content: str | list[Json]) -> str:
    """Of a message, or of a call's output."""
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or part.get("refusal") or "" for part in content)


def watch(pieces: Pieces, event: Json) -> None:
    match event:
        case {"type": "response.output_text.delta", "delta": piece}:
            pieces.add(piece)
        case {"type": "response.output_item.done"}:
            pieces.end_message()


def read(events: Iterable[Json]) -> Reply:
    done: list[Json] = []
    response: Json = {}
    try:
        for event in events:
            response = event.get("response") or response
            if event.get("type") == "response.output_item.done":
                done.append(event["item"])
            elif event.get("type") in ("response.completed", "response.incomplete"):
                finish = _finish(event, done)
                return Reply([_part(item) for item in done], _tokens(response), finish)
        raise ProviderError(ENDED_EARLY)
    except ProviderError as error:
        error.tokens = _tokens(response)
        raise


def _finish(last: Json, done: list[Json]) -> Finish:
    if last["type"] == "response.incomplete":
        reason = (last["response"].get("incomplete_details") or {}).get("reason")
        return "content_filter" if reason == "content_filter" else "length"
    refused = any("refusal" in part for item in done for part in item.get("content") or ())
    return "refusal" if refused else "stop"


def _part(item: Json) -> Part:
    kept = {key: item[key] for key in ("type", "id", "phase", "namespace") if item.get(key)}
    match item["type"]:
        case "message":
            return Text(words(item["content"]), item.get("phase") == "commentary", kept)
        case "function_call":
            return ToolCall(item["call_id"], item["name"], item["arguments"], kept)
        case "custom_tool_call":
            return ToolCall(item["call_id"], item["name"], {"input": item["input"]}, kept)
    return Opaque(item, is_reasoning=item["type"] == "reasoning")


def _tokens(response: Json) -> Tokens:
    usage = response.get("usage") or {}
    details = usage.get("input_tokens_details") or {}
    return Tokens(
        usage.get("input_tokens") or 0,
        usage.get("output_tokens") or 0,
        details.get("cached_tokens") or 0,
        details.get("cache_write_tokens") or 0,
        service_tier=response.get("service_tier"),
    )


def events(reply: Reply) -> Iterator[Json]:
    """The stream that `read` would make this reply of. It has no usage, which Codex compacts by."""
    for part in reply.parts:
        yield {"type": "response.output_item.done", "item": _item(part)}
    yield {"type": "response.completed", "response": {"id": new_id()}}
