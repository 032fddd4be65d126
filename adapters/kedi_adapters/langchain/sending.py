"""One try of a request, through the graph's own call of its model."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, SystemMessage

from kedi_actors.adapter import Request, ToolSpec
from kedi_adapters.langchain import errors
from kedi_adapters.langchain.models import is_anthropic, is_ollama
from kedi_adapters.langchain.streaming import Reader

Handler: TypeAlias = Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]

_ALWAYS_OFF = ("max_retries", "stream")
_CACHED = {"cache_control": {"type": "ephemeral"}}


async def generate(
    execute: Handler, request: ModelRequest[Any], on_text: Callable[[str], None] | None
) -> AIMessage:
    reader = Reader(on_text) if on_text else None
    model = reader.following(request.model) if reader else request.model
    [message] = (await execute(request.override(model=model))).result
    assert isinstance(message, AIMessage)
    errors.check_whole(message, model)
    if reader:
        reader.restore_calls(message)
    return message


def carrying(request: ModelRequest[Any], ours: Request) -> ModelRequest[Any]:
    """`request`, with the instructions, tools and settings of `ours` added to its own."""
    model, given = request.model, {**request.model_settings, **ours.settings}
    settings = {name: value for name, value in given.items() if name not in _ALWAYS_OFF}
    chosen = {**getattr(model, "model_kwargs", {}), **settings}
    settings.pop("tool_choice", None)
    choice = chosen.get("tool_choice", "any" if ours.must_call else None)
    system = _joined(request.system_message, ours.instructions)
    if is_ollama(model) and "reasoning_effort" in settings:
        settings.setdefault("reasoning", settings.pop("reasoning_effort"))
    if is_anthropic(model):
        thinking = chosen.get("thinking", getattr(model, "thinking", None)) or {}
        default = "adaptive" if "reasoning_effort" in chosen else "disabled"
        if "tool_choice" not in chosen and thinking.get("type", default) != "disabled":
            choice = None  # Anthropic forces no call on a model that thinks.
        if "cache_control" not in chosen and isinstance(system, str):
            # One mark moves with the end of the history. The other serves every run of a profile.
            settings |= _CACHED
            system = system and [{"type": "text", "text": system, **_CACHED}]
    tools: list[Any] = [*request.tools, *map(_function, ours.tools)]
    if tools and type(model).bind_tools is BaseChatModel.bind_tools:  # It would raise.
        settings["tools"], tools = tools, []
    return request.override(
        system_message=SystemMessage(system) if system else None,
        tools=tools,
        tool_choice=request.tool_choice or choice,
        model_settings=settings,
    )


def _joined(theirs: SystemMessage | None, ours: str) -> Any:
    said = theirs.content if theirs else ""
    if isinstance(said, str):
        return "\n\n".join(filter(None, [said, ours]))
    return [*said, {"type": "text", "text": ours}] if ours else said


def _function(spec: ToolSpec) -> dict[str, Any]:
    function = {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
    return {"type": "function", "function": function}
