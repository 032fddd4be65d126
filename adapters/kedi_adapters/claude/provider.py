"""The provider's end of the relay: one try of one request, and what its response holds."""

import json
import os
from contextlib import suppress
from typing import Any

import attrs
import httpx2
import trio

from kedi_actors import text
from kedi_actors.bridge.sides import Side
from kedi_actors.errors import ProfileError, describe
from kedi_adapters import retries
from kedi_adapters.claude.relay import Request
from kedi_adapters.claude.session import Block

_TIMEOUT = httpx2.Timeout(600, connect=10)
_LIMITS = httpx2.Limits(max_connections=None)  # The runtime caps the requests in flight.
_INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


@attrs.define
class Response:
    status: int | None
    """None if the connection failed."""
    body: bytes = b""
    retry_after: float | None = None
    problem: str | None = None
    content: list[Block] = attrs.Factory(list)
    stop_reason: str | None = None
    _usage: dict[str, int] = attrs.Factory(dict)

    @property
    def tokens(self) -> tuple[int, int]:
        read = sum(self._usage.get(kind, 0) for kind in _INPUT_TOKENS)
        return read, self._usage.get("output_tokens", 0)

    @property
    def may_pass(self) -> bool:
        return self.status is None or self.status == 200 or retries.may_pass(self.status)

    def read_stream(self) -> None:
        blocks: dict[int, Block] = {}
        self.problem = "the provider's response ended early"
        for line in self.body.splitlines():
            match line.startswith(b"data:") and json.loads(line[5:]):
                case {"type": "message_start", "message": {"usage": usage}}:
                    self._count(usage)
                case {"type": "content_block_start", "index": index, "content_block": block}:
                    blocks[index] = block
                case {"type": "content_block_delta", "index": index, "delta": delta}:
                    for field in delta.keys() & {"text", "thinking", "signature", "partial_json"}:
                        blocks[index][field] = blocks[index].get(field, "") + delta[field]
                case {"type": "message_delta", "delta": delta, "usage": usage}:
                    self.stop_reason = delta.get("stop_reason")
                    self._count(usage)
                case {"type": "message_stop"}:
                    self.problem = None
                case {"type": "error", "error": error}:
                    self.problem = f"the provider broke off with {text.json_line(error)}"
        for block in blocks.values():
            with suppress(KeyError, ValueError):  # Claude Code tells the model of malformed JSON.
                block["input"] = json.loads(block.pop("partial_json"))
        # The provider sends blank text at times, and refuses to be sent it.
        self.content = [b for b in blocks.values() if b["type"] != "text" or b["text"].strip()]

    def _count(self, usage: dict[str, Any]) -> None:
        self._usage |= {kind: count for kind, count in usage.items() if isinstance(count, int)}


@attrs.frozen
class Provider:
    _client: httpx2.AsyncClient
    _url: str
    _credential: tuple[bytes, bytes] = attrs.field(repr=False)

    @classmethod
    async def connect(cls, profile: str, side: Side) -> "Provider":
        if key := os.environ.get("ANTHROPIC_API_KEY", "").strip():
            credential = b"x-api-key", key.encode()
        elif token := os.environ.get("ANTHROPIC_AUTH_TOKEN", "").strip():
            credential = b"authorization", f"Bearer {token}".encode()
        else:
            raise ProfileError(
                f"Profile {profile!r} can't use Claude: set ANTHROPIC_API_KEY. "
                'To try things without a key, use the model "offline".'
            )
        url = os.environ.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"
        if not url.startswith(("http://", "https://")):
            raise ProfileError("ANTHROPIC_BASE_URL must begin with https:// or http://.")
        client = side.kept(__name__) or await side.keep(
            __name__,  # Built in a thread, as it reads the certificate store.
            await trio.to_thread.run_sync(
                lambda: httpx2.AsyncClient(timeout=_TIMEOUT, limits=_LIMITS)
            ),
        )
        return cls(client, url.rstrip("/"), credential)

    async def send(self, request: Request) -> Response:
        try:
            got = await self._client.post(
                self._url + request.target,
                headers=[*request.headers, self._credential],
                content=request.body,
            )
        except httpx2.TransportError as error:
            return Response(None, problem=f"the provider couldn't be reached: {describe(error)}")
        response = Response(got.status_code, got.content)
        if got.status_code == 200:
            response.read_stream()
        else:
            response.problem = f"the provider answered {got.status_code}: {got.text[:2000]}"
            with suppress(KeyError, ValueError):
                response.retry_after = int(got.headers["retry-after"])
        return response
