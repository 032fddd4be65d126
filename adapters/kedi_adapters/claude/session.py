"""Claude Code's own copy of the conversation, and the file that a new process gets it from.

It's never sent, but it tells Claude Code which files the model has read and which reasoning holds.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from uuid import NAMESPACE_OID, uuid4, uuid5

import attrs

from kedi_actors.adapter import Message, Notice, Part, Prompt, Reply, Text
from kedi_adapters.claude import wire
from kedi_adapters.provider import Json


@attrs.define
class History:
    """How far one process has followed the transcript."""

    _messages: Sequence[Message]
    _last_reply: Sequence[Part] = ()
    opening: list[Json] | None = None
    """Its own messages in its first request that was answered."""

    def advance(self, own: list[Json], sent: Sequence[Message], reply: Reply) -> None:
        self.opening = self.opening or own
        self._messages, self._last_reply = sent, reply.parts

    def leads_to(self, messages: Sequence[Message]) -> bool:
        """False after a compaction, or if it has missed a call or reasoning. Text is no loss."""
        known, later = messages[: len(self._messages)], messages[len(self._messages) :]
        parts = (part for each in later if isinstance(each, Reply) for part in each.parts)
        return known == self._messages and all(
            isinstance(part, Text) or part in self._last_reply for part in parts
        )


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
