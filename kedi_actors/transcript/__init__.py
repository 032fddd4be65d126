"""The conversation as values.

A conversation is an append-only sequence of frozen entries. The runtime owns it, so it's the same
on every adapter and survives every ending. It records what happened, in the order that it happened,
and `rendering.render` alone turns that into something that a provider accepts.
"""

from kedi_actors.transcript.attachments import Attachment, Content
from kedi_actors.transcript.entries import (
    RESULT_TOOL,
    Compaction,
    Entry,
    Finish,
    Input,
    Notice,
    Opaque,
    Part,
    Reply,
    Sender,
    Text,
    Tokens,
    ToolCall,
    ToolResult,
    new_id,
)
from kedi_actors.transcript.rendering import Message, Prompt
from kedi_actors.transcript.snapshot import Transcript

__all__ = [
    "RESULT_TOOL",
    "Attachment",
    "Compaction",
    "Content",
    "Entry",
    "Finish",
    "Input",
    "Message",
    "Notice",
    "Opaque",
    "Part",
    "Prompt",
    "Reply",
    "Sender",
    "Text",
    "Tokens",
    "ToolCall",
    "ToolResult",
    "Transcript",
    "new_id",
]
