"""A server's result, for a model. Binary data is attached or becomes a note, wherever it is."""

import base64
import json
import re
from collections.abc import Mapping
from typing import Any

from mcp import types

from kedi_actors import text
from kedi_actors.transcript.attachments import Attachment, Gathered, left_out

BINARY_CHARACTERS = 1024
"""Unlabelled base64 that is shorter than this may be a key or a cursor that the model needs."""

_MAX_DEPTH = 64
_BASE64 = re.compile(r"(?:data:([\w.+/-]++)[^,]{0,200};base64,)?([A-Za-z0-9+/\r\n]++={0,2})\s*")


def read(result: types.CallToolResult) -> tuple[str, tuple[Attachment, ...]]:
    files = Gathered()
    parts = [_block(block, files) for block in result.content]
    if result.structured_content is not None and not _repeats_content(result):
        parts.append(text.json_line(_without_binary(result.structured_content)))
    return "\n".join(filter(None, parts)) or "(no content)", files.attachments


def _block(block: types.ContentBlock, files: Gathered) -> str:
    match block:
        case types.TextContent():
            return _text(block.text)
        case types.ResourceLink():
            return f"[link to {block.name}: {_without_binary(block.uri)}]"
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[{resource.uri}]\n{_text(resource.text)}"
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            return f"[{blob.uri}]\n{_attached(blob.blob, blob.mime_type, files)}"
        case _:
            assert isinstance(block, types.ImageContent | types.AudioContent)
            return _attached(block.data, block.mime_type, files)


def _attached(encoded: str, media_type: str | None, files: Gathered) -> str:
    try:
        return files.add(base64.b64decode(encoded), media_type or "")
    except ValueError:
        return _note(encoded, media_type)


def _text(written: str) -> str:
    """Exactly as written, unless it is binary data or JSON that holds some."""
    shown = _without_binary(value := _parsed(written))
    if shown == value:
        return written
    return shown if isinstance(shown, str) else text.json_line(shown)


def _parsed(written: str) -> Any:
    try:
        return json.loads(written)
    except (ValueError, RecursionError):
        return written


def _repeats_content(result: types.CallToolResult) -> bool:
    """Servers are asked to repeat it as JSON, and SDKs wrap a plain value as {"result": value}."""
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    values = [_parsed(each) for each in texts]
    match result.structured_content:
        case whole if whole in values:
            return True
        case {**wrapper} if len(wrapper) == 1 and wrapper.keys() <= {"result", "content"}:
            [inner] = wrapper.values()
            blocks = [
                block.model_dump(by_alias=True, exclude_none=True) for block in result.content
            ]
            return bool(blocks) and inner in (*texts, *values, texts, values, blocks)
    return False


def _without_binary(value: Any, media_type: object = None, depth: int = 0) -> Any:
    if depth > _MAX_DEPTH:
        return value
    if isinstance(value, list):
        return [_without_binary(item, media_type, depth + 1) for item in value]
    if isinstance(value, Mapping):
        media_type = value.get("mimeType", value.get("mime_type"))
        shown = {key: _without_binary(item, media_type, depth + 1) for key, item in value.items()}
        key = "data" if value.get("type") in ("image", "audio") else "blob"  # A content block.
        if media_type and isinstance(value.get(key), str) and _BASE64.fullmatch(value[key]):
            shown[key] = _note(value[key], media_type)
        return shown
    is_long = isinstance(value, str) and len(value) >= BINARY_CHARACTERS
    if is_long and (found := _BASE64.fullmatch(value)) and (found[1] or _is_binary(found[2])):
        return _note(found[2], found[1] or media_type)
    return value


def _is_binary(encoded: str) -> bool:
    """Hex, a gene and a list of words fit base64's alphabet too, but they don't read like it."""
    start = encoded[:BINARY_CHARACTERS]
    is_mixed = all(re.search(kind, start) for kind in ("[a-z]", "[A-Z]", "[0-9]"))
    if not is_mixed or start.count("\n") > len(start) // 60:
        return False
    try:
        base64.b64decode(encoded).decode()
    except ValueError as error:
        return isinstance(error, UnicodeError)
    return False


def _note(encoded: str, media_type: object) -> str:
    size = sum(map(len, encoded.rstrip("=\r\n").split())) * 3 // 4
    return left_out(media_type, size)
