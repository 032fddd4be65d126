"""Reading a chat model's reply as it's generated."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.ai import add_ai_message_chunks

from kedi_adapters.langchain.messages import AS_WRITTEN
from kedi_adapters.langchain.models import is_anthropic, is_openai
from kedi_adapters.pieces import Pieces

_READ_EVENT = "_make_message_chunk_from_anthropic_event"


class Reader(AsyncCallbackHandler):
    """For one try of one request."""

    run_inline = True  # A task for each piece would only cost time.

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self._pieces = Pieces(on_text)
        self._chunks: list[AIMessageChunk] = []
        self._message_id = None

    def following(self, model: BaseChatModel) -> BaseChatModel:
        """A copy of `model` that streams to this, if it can."""
        own = model.callbacks
        handlers = own.handlers if isinstance(own, BaseCallbackManager) else own or []
        wanted = {name: True for name in ("streaming", "stream_usage") if hasattr(model, name)}
        if (is_openai(model) or is_anthropic(model)) and model.require_finish_signal is None:
            wanted["require_finish_signal"] = True  # Or half an answer would pass for a whole one.
        copy = model.model_copy(update={**wanted, "callbacks": [*handlers, self]})
        if is_anthropic(model):
            vars(copy)[_READ_EVENT] = partial(_with_usage, getattr(model, _READ_EVENT))
        return copy

    async def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        if not (chunk and isinstance(message := chunk.message, AIMessageChunk)):
            return
        self._chunks.append(message)
        for block in [message.content] if isinstance(message.content, str) else message.content:
            if isinstance(block, str):
                self._pieces.add(block)
            elif block.get("type") != "text":
                self._pieces.end_message()
            else:
                if block.get("id", self._message_id) != self._message_id:
                    self._message_id = block["id"]
                    self._pieces.end_message()
                self._pieces.add(block.get("text", ""))

    def restore_calls(self, message: AIMessage) -> None:
        """LangChain completes streamed arguments that aren't JSON, and a guess mustn't be run."""
        if self._chunks and (calls := add_ai_message_chunks(*self._chunks).tool_call_chunks):
            message.invalid_tool_calls = []
            message.tool_calls = [
                {"id": call["id"], "name": call["name"] or "", "args": _as_written(call["args"])}
                for call in calls
            ]

    # A model with no `streaming` field streams to a handler that has these two.

    def tap_output_iter(self, run_id: object, output: Any) -> Any:
        return output

    tap_output_aiter = tap_output_iter


def _with_usage(read_event: Callable[..., Any], event: Any, **options: Any) -> Any:
    """Only Anthropic's first event has the tier and the cache's lifetimes. LangChain drops them."""
    chunk, block = read_event(event, **options)
    if chunk and event.type == "message_start" and event.message.usage:
        chunk.response_metadata["usage"] = event.message.usage.model_dump()
    return chunk, block


def _as_written(arguments: str | None) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(parsed := json.loads(arguments or "{}", strict=False), dict):
            return parsed
    return {AS_WRITTEN: arguments}
