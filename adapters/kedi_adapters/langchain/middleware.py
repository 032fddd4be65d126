"""The request boundary: the middleware that joins a graph to the runtime.

Each request carries the runtime's transcript, whatever the graph's state holds, and the runtime
runs each call, because a result that is only inside a graph is lost when that is cancelled.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import attrs
from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, hook_config
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, SystemMessage

from kedi_actors.adapter import Reply, Request, ToolSpec, Turn
from kedi_adapters.langchain import errors, messages
from kedi_adapters.langchain.models import is_anthropic, is_ollama
from kedi_adapters.langchain.streaming import Reader

_ALWAYS_OFF = ("max_retries", "stream")
_CACHED = {"cache_control": {"type": "ephemeral"}}


@attrs.define
class _Invocation:
    turn: Turn
    reply: Reply = attrs.Factory(Reply)


_invocation: ContextVar[_Invocation] = ContextVar("invocation")


class RequestBoundary(AgentMiddleware[Any, Any]):
    """It needs nothing of the graph's state or context, so it fits any agent."""

    @staticmethod
    @contextmanager
    def serving(turn: Turn) -> Iterator[None]:
        """A graph that is invoked within this block takes `turn`."""
        token = _invocation.set(_Invocation(turn))
        try:
            yield
        finally:
            _invocation.reset(token)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> AIMessage:
        invocation = _invocation.get()
        ours = await invocation.turn.next_request()
        request = _carrying(request, ours)

        async def send() -> Reply:
            reader = ours.on_text and Reader(ours.on_text)
            model = reader.following(request.model) if reader else request.model
            try:
                [message] = (await handler(request.override(model=model))).result
            except Exception as error:
                return errors.recover(error)
            assert isinstance(message, AIMessage)
            errors.check_whole(message, request.model)
            if reader:
                reader.restore_calls(message)
            return messages.read(message)

        invocation.reply = await invocation.turn.send(ours, send)
        return messages.ai_message(invocation.reply)

    @hook_config(can_jump_to=["model"])
    async def aafter_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        invocation = _invocation.get()
        if invocation.turn.is_answer(invocation.reply):
            return None
        results = await invocation.turn.run_calls(invocation.reply.calls)
        return {"messages": [messages.tool_message(each) for each in results], "jump_to": "model"}


def _carrying(request: ModelRequest[Any], ours: Request) -> ModelRequest[Any]:
    model = request.model
    settings = {name: value for name, value in ours.settings.items() if name not in _ALWAYS_OFF}
    chosen = {**getattr(model, "model_kwargs", {}), **settings}
    settings.pop("tool_choice", None)
    choice = chosen.get("tool_choice", "any" if ours.must_call else None)
    system: Any = ours.instructions
    if is_ollama(model) and "reasoning_effort" in settings:
        settings.setdefault("reasoning", settings.pop("reasoning_effort"))
    if is_anthropic(model):
        thinking = chosen.get("thinking", getattr(model, "thinking", None)) or {}
        default = "adaptive" if "reasoning_effort" in chosen else "disabled"
        if "tool_choice" not in chosen and thinking.get("type", default) != "disabled":
            choice = None  # Anthropic forces no call on a model that thinks.
        if "cache_control" not in chosen:
            # One mark moves with the end of the history. The other serves every run of a profile.
            settings |= _CACHED
            system = system and [{"type": "text", "text": system, **_CACHED}]
    tools: list[Any] = [_function(spec) for spec in ours.tools]
    if tools and type(model).bind_tools is BaseChatModel.bind_tools:  # It would raise.
        settings["tools"], tools = tools, []
    return request.override(
        system_message=SystemMessage(system) if system else None,
        messages=messages.write(ours.messages, is_anthropic(model)),
        tools=tools,
        tool_choice=choice,
        model_settings=settings,
    )


def _function(spec: ToolSpec) -> dict[str, Any]:
    function = {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
    return {"type": "function", "function": function}
