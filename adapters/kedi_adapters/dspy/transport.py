"""DSPy's HTTP transport, with a way in and out for what DSPy's own types have no place for."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import attrs
from dspy._vendor.lm15.transports import StdlibAsyncTransport


@attrs.frozen
class Exchange:
    items: list[dict[str, Any]] | None = None
    """To send as the input of OpenAI's Responses API."""
    headers: dict[str, str] = attrs.Factory(dict)
    """Filled in from the response. DSPy's errors keep too few of them."""


current_exchange: ContextVar[Exchange] = ContextVar("exchange")


class Transport(StdlibAsyncTransport):
    @asynccontextmanager
    async def stream(self, request: Any) -> AsyncIterator[Any]:  # type: ignore[override]
        exchange = current_exchange.get(Exchange())
        if exchange.items:
            body = json.loads(request.body) | {"input": exchange.items}
            request = replace(request, body=json.dumps(body).encode())
        async with super().stream(request) as response:
            exchange.headers.update(response.headers)
            yield response
