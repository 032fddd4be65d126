"""Joining the deltas of one of Claude's replies, when nobody is reading along.

Pydantic AI streams a reply that may be long, so that it can't time out. Anthropic's client then
builds an object for every few words, and Pydantic AI passes each through several layers. Given one
delta for each block, they make the same reply.
"""

from collections.abc import AsyncIterator
from typing import Any

import attrs
import pydantic_core

_PIECES = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


@attrs.frozen
class JoiningDecoder:
    """Wraps the client's decoder of server-sent events."""

    _decoder: Any

    async def aiter_bytes(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[Any]:
        first, shape, pieces = None, None, list[str]()
        async for event in self._decoder.aiter_bytes(chunks):
            rest, piece = _split(event)
            if pieces and rest != shape:
                yield _joined(first, shape, pieces)
                pieces = []
            if rest is None:
                yield event
                continue
            if not pieces:
                first, shape = event, rest
            pieces.append(piece)
        if pieces:
            yield _joined(first, shape, pieces)


def _split(event: Any) -> tuple[dict[str, Any] | None, str]:
    """A delta without its piece, and the piece. Anything unusual is left to the client."""
    if event.event == "content_block_delta":
        try:
            data = pydantic_core.from_json(event.data, allow_inf_nan=False)
        except ValueError:
            return None, ""
        match data:
            case {"delta": {"type": str(kind)} as delta} if kind in _PIECES:
                if isinstance(piece := delta.pop(_PIECES[kind], None), str):
                    return data, piece
    return None, ""


def _joined(first: Any, shape: Any, pieces: list[str]) -> Any:
    delta = shape["delta"]
    delta[_PIECES[delta["type"]]] = "".join(pieces)
    return type(first)(event=first.event, data=pydantic_core.to_json(shape).decode())
