"""A server's result, as text for a model."""

from mcp import types

from kedi_actors import text

RESULT_BYTES = 128 * 1024


def as_text(result: types.CallToolResult) -> str:
    parts = [_block(block) for block in result.content]
    # A server that sends both repeats its structured content in the text, as the protocol asks.
    has_text = any(isinstance(block, types.TextContent) and block.text for block in result.content)
    if result.structured_content is not None and not has_text:
        parts.append(text.json_line(result.structured_content))
    return text.shorten("\n".join(filter(None, parts)), RESULT_BYTES) or "(no content)"


def _block(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.ResourceLink():
            return f"[link to {block.name}: {block.uri}]"
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[{resource.uri}]\n{resource.text}"
        case types.EmbeddedResource():
            return f"[{block.resource.uri} left out: only text can be shown]"
        case _:
            return f"[{block.mime_type} left out: only text can be shown]"
