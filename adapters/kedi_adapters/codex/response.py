"""A response: what the provider's stream of events adds up to."""

from typing import Any

import attrs
import httpx2

from kedi_actors import text
from kedi_actors.port import Port
from kedi_adapters.codex.rpc import Json
from kedi_adapters.provider import ProviderError

_PASSING = ("rate_limit_exceeded", "server_error", "server_is_overloaded", "slow_down")


@attrs.define
class Response:
    items: list[Json] = attrs.Factory(list)
    finish_reason: str | None = None
    _usage: Json = attrs.Factory(dict)

    def read(self, stream: httpx2.Response) -> None:
        """Even if this raises, the tokens reported so far are known."""
        for event in httpx2.EventSource(stream, max_event_size=None):
            frame: Any = event.json() if event.data.startswith("{") else {}
            self._usage = frame.get("response", {}).get("usage") or self._usage
            match frame:
                case {"type": "response.output_item.done", "item": item}:
                    self.items.append(item)
                case {"type": "response.completed"}:
                    return
                case {"type": "response.incomplete", "response": response}:
                    reason = (response.get("incomplete_details") or {}).get("reason")
                    self.finish_reason = reason if reason == "content_filter" else "length"
                    return
                case {"response": {"error": dict(error)}} | ({"type": "error"} as error):
                    problem = f"the provider broke off with {text.json_line(error)}"
                    code = error.get("error", error).get("code")
                    raise ProviderError(problem, may_pass=code in _PASSING)
        raise ProviderError("the provider's response ended early", may_pass=True)

    def end_request(self, port: Port, error: str = "") -> None:
        details = self._usage.get("input_tokens_details") or {}
        port.end_request(
            self._usage.get("input_tokens", 0),
            self._usage.get("output_tokens", 0),
            cache_read_tokens=details.get("cached_tokens") or 0,
            cache_write_tokens=details.get("cache_write_tokens") or 0,
            error=error,
        )
