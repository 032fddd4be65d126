"""The file that Claude Code resumes a session from. It tells it which files the model has read."""

import json
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from uuid import NAMESPACE_OID, uuid4, uuid5

import attrs

from kedi_actors.adapter import Message, Notice, Prompt
from kedi_adapters.claude import wire


def id_for(conversation_id: str) -> str:
    return str(uuid5(NAMESPACE_OID, conversation_id))


def lines(messages: Iterable[Message], session_id: str, model: str) -> Iterator[str]:
    parent = None
    for message in map(wire.message, map(_text_only, messages)):
        own = str(uuid4())
        # Responses that share an id are merged, and another model's thinking is dropped.
        source = {"id": own, "model": model} if message["role"] == "assistant" else {}
        entry = {
            "type": message["role"],
            "message": message | source,
            "uuid": own,
            "parentUuid": parent,
            "sessionId": session_id,
            "timestamp": datetime.now(UTC).isoformat(),
        }
        yield json.dumps(entry, separators=(",", ":")) + "\n"
        parent = own


def _text_only(message: Message) -> Message:
    """Claude Code would check and resize attachments, and its copies are never sent."""
    if not isinstance(message, Prompt):
        return message
    results = (attrs.evolve(result, attachments=()) for result in message.results)
    return Prompt(tuple(results), tuple(map(Notice, message.texts)))
