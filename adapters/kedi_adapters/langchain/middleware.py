"""The request boundary: the middleware that every request of a graph passes through."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.exceptions import ModelError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, SystemMessage

from kedi_actors.port import RESULT_TOOL, RESULT_TOOL_DESCRIPTION, Port, Setup, ToolSpec
from kedi_adapters import retries
from kedi_adapters.langchain.models import is_openai
from kedi_adapters.langchain.reading import with_distinct_ids

# langchain-anthropic moves the count from the first to the others when it knows the lifetime.
_CACHE_WRITES = ("cache_creation", "ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")
_ALWAYS_OFF = ("max_retries", "stream")


@dataclass(frozen=True)
class Cargo:
    """The graph's context: whose request this is, and what it's the first to carry."""

    port: Port
    input_ids: Sequence[str]
    call_ids: Sequence[str]


class Boundary(AgentMiddleware[Any, Cargo]):
    def __init__(self, setup: Setup) -> None:
        self._instructions = setup.instructions
        self._settings = {k: v for k, v in setup.settings.items() if k not in _ALWAYS_OFF}

    async def awrap_model_call(
        self,
        request: ModelRequest[Cargo],
        handler: Callable[[ModelRequest[Cargo]], Awaitable[ModelResponse[Any]]],
    ) -> AIMessage:
        cargo, history = request.runtime.context, tuple(request.messages)
        port = cargo.port
        request = self._equipped(request, port)

        async def send() -> ModelResponse[Any]:
            port.save(history)
            port.confirm_delivery(cargo.input_ids, cargo.call_ids)
            return await handler(request)

        [reply] = (await retries.counted(port, send, _is_passing, _retry_after)).result
        assert isinstance(reply, AIMessage)
        reply = with_distinct_ids(reply, history)
        port.save((*history, reply))
        usage: Any = reply.usage_metadata or {}
        cache = usage.get("input_token_details") or {}
        port.end_request(
            usage.get("input_tokens", 0),
            usage.get("output_tokens", 0),
            cache_read_tokens=cache.get("cache_read") or 0,
            cache_write_tokens=sum(cache.get(kind) or 0 for kind in _CACHE_WRITES),
        )
        return reply

    def _equipped(self, request: ModelRequest[Cargo], port: Port) -> ModelRequest[Cargo]:
        """Add what differs between runs. The runtime validates, so any JSON Schema will do."""
        specs, instructions, settings = list(port.tools), self._instructions, dict(self._settings)
        choice = settings.pop("tool_choice", None)
        if port.output_schema is not None:
            specs.append(ToolSpec(RESULT_TOOL, RESULT_TOOL_DESCRIPTION, port.output_schema))
            instructions = f"{instructions}\n\nFinish by calling {RESULT_TOOL}.".lstrip()
            # Elsewhere, many models refuse a request that forces a call.
            choice = choice or ("any" if is_openai(request.model) else None)
        tools: list[Any] = [_function(spec) for spec in specs]
        if tools and type(request.model).bind_tools is BaseChatModel.bind_tools:  # It would raise.
            settings["tools"], tools = tools, []
        return request.override(
            system_message=SystemMessage(instructions) if instructions else None,
            tools=tools,
            tool_choice=choice,
            model_settings=settings,
        )


def _function(spec: ToolSpec) -> dict[str, Any]:
    function = {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
    return {"type": "function", "function": function}


def _is_passing(error: Exception) -> bool:
    if getattr(error, "code", None) == "insufficient_quota":
        return False
    if isinstance(status := getattr(error, "status_code", None), int):
        return retries.may_pass(status)
    return isinstance(error, ModelError) and error.is_retryable


def _retry_after(error: Exception) -> float | None:
    seconds = getattr(getattr(error, "response", None), "headers", {}).get("retry-after", "")
    return float(seconds) if seconds.isdecimal() else None
