"""A response: what the provider's stream of events adds up to."""

import json
from contextlib import suppress
from typing import Any

import attrs
import httpx2

from kedi_actors import text
from kedi_actors.port import Port
from kedi_adapters.claude.session import Block
from kedi_adapters.provider import ProviderError
from kedi_adapters.retries import finish_reason_for


@attrs.define
class Response:
    content: list[Block] = attrs.Factory(list)
    finish_reason: str | None = None
    _usage: dict[str, int] = attrs.Factory(dict)

    def read(self, stream: httpx2.Response) -> None:
        """Even if this raises, the tokens reported so far are known."""
        blocks: dict[int, Block] = {}
        for event in httpx2.EventSource(stream, max_event_size=None):
            match event.json() if event.data.startswith("{") else None:
                case {"type": "message_start", "message": {"usage": usage}}:
                    self._count(usage)
                case {"type": "content_block_start", "index": index, "content_block": block}:
                    blocks[index] = block
                case {"type": "content_block_delta", "index": index, "delta": delta}:
                    for field in delta.keys() & {"text", "thinking", "signature", "partial_json"}:
                        blocks[index][field] = blocks[index].get(field, "") + delta[field]
                case {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}:
                    self.finish_reason = finish_reason_for(reason)
                    self._count(usage)
                case {"type": "error", "error": error}:
                    problem = f"the provider broke off with {text.json_line(error)}"
                    raise ProviderError(problem, may_pass=True)
                case {"type": "message_stop"}:
                    break
        else:
            raise ProviderError("the provider's response ended early", may_pass=True)
        for block in blocks.values():
            with suppress(KeyError, ValueError):  # Claude Code tells the model of malformed JSON.
                block["input"] = json.loads(block.pop("partial_json"))
        # The provider sends blank text at times, and refuses to be sent it.
        self.content = [b for b in blocks.values() if b["type"] != "text" or b["text"].strip()]

    def end_request(self, port: Port, error: str = "") -> None:
        read = self._usage.get("cache_read_input_tokens", 0)
        written = self._usage.get("cache_creation_input_tokens", 0)
        port.end_request(
            self._usage.get("input_tokens", 0) + read + written,
            self._usage.get("output_tokens", 0),
            cache_read_tokens=read,
            cache_write_tokens=written,
            error=error,
        )

    def _count(self, usage: dict[str, Any]) -> None:
        self._usage |= {kind: count for kind, count in usage.items() if isinstance(count, int)}
