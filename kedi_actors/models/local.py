"""What a local model is asked and what it answers, whichever adapter carries it."""

import abc
from collections.abc import Sequence
from typing import Any, Literal

import attrs

from kedi_actors.port import ToolCall, ToolSpec


@attrs.frozen
class Message:
    """One piece of a conversation."""

    kind: Literal["user", "assistant", "call", "result"]
    text: str
    """For a call, its arguments as JSON."""
    tool_name: str | None = None
    is_error: bool = False


@attrs.frozen(kw_only=True)
class Request:
    """One request, as a local model sees it."""

    run_id: str
    conversation_id: str
    instructions: str
    messages: tuple[Message, ...]
    tools: dict[str, ToolSpec]
    output_schema: dict[str, Any] | None

    @property
    def user_texts(self) -> list[str]:
        return [message.text for message in self.messages if message.kind == "user"]

    @property
    def results(self) -> list[Message]:
        return [message for message in self.messages if message.kind == "result"]


@attrs.frozen(kw_only=True)
class Response:
    """Tool calls, with `text` as commentary. Or else the answer: `result` if any, or `text`."""

    text: str = ""
    calls: Sequence[ToolCall] = ()
    result: dict[str, Any] | None = None
    input_tokens: int = 0
    output_tokens: int = 0


class LocalModel(abc.ABC):
    @abc.abstractmethod
    async def respond(self, request: Request) -> Response:
        """Awaited on Trio, inside the attempt."""
