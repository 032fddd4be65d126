"""A session: the resume state, and the transcript that Claude Code resumes it from.

Claude Code's own transcript would do only for a run that was never stopped. After an interrupt it
says that the user rejected each open call, and it lacks any result that came during the teardown.
"""

import json
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, Literal, Self, TypeAlias
from uuid import UUID, uuid4

import pydantic

from kedi_actors.port import ToolResult

Block: TypeAlias = dict[str, Any]


class Session(pydantic.BaseModel, frozen=True):
    id: UUID = pydantic.Field(default_factory=uuid4)
    messages: tuple[tuple[Literal["user", "assistant"], list[Block]], ...] = ()
    unanswered: tuple[str, ...] = ()
    """Input that was sent after `messages`, in a request that has had no response."""

    def open_calls(self) -> list[Block]:
        last = self.messages[-1][1] if self.messages else []
        return [block for block in last if block["type"] == "tool_use"]

    def with_results(self, results: Iterable[ToolResult]) -> Self:
        blocks = [
            {
                "type": "tool_result",
                "tool_use_id": result.call_id,
                "content": result.text,
                "is_error": result.is_error,
            }
            for result in results
        ]
        return self._with("user", blocks)

    def with_input(self, texts: Iterable[str]) -> Self:
        return self.model_copy(update={"unanswered": (*self.unanswered, *texts)})

    def with_response(self, content: list[Block]) -> Self:
        asked = self._with("user", text_blocks(self.unanswered))
        return asked._with("assistant", content).model_copy(update={"unanswered": ()})

    def _with(self, role: str, content: list[Block]) -> Self:
        if not content:  # The provider refuses an empty message.
            return self
        return self.model_copy(update={"messages": (*self.messages, (role, content))})

    def transcript(self, model: str) -> Iterator[str]:
        parent = None
        for role, content in self.messages:
            own = str(uuid4())
            # Responses that share an id are merged, and another model's thinking is dropped.
            source = {"id": own, "model": model} if role == "assistant" else {}
            entry = {
                "type": role,
                "message": {"role": role, "content": content, **source},
                "uuid": own,
                "parentUuid": parent,
                "sessionId": str(self.id),
                "timestamp": datetime.now(UTC).isoformat(),
            }
            yield json.dumps(entry, separators=(",", ":")) + "\n"
            parent = own


def text_blocks(texts: Iterable[str]) -> list[Block]:
    return [{"type": "text", "text": text} for text in texts]
