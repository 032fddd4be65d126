"""What an application's `Agent` gives as output, and what it may not have.

The runtime must see every request and every call. Whatever would get round that is refused.
"""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NoReturn, Union, get_args, get_origin

from pydantic_ai import Agent, BinaryImage, DeferredToolRequests, capabilities, native_tools, output
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, WrapperCapability
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, ExternalToolset, FunctionToolset

from kedi_actors import CapabilityError, ProfileError

_RETRIES = "The runtime retries, and a FallbackModel falls back."
_COMPACTS = "The runtime compacts the conversation."
_STORES = "The runtime stores runs and resumes them."
_ON_DEMAND = "Offer the tools from the start."
_REMEDIES: dict[type[AbstractCapability[Any]], str] = {
    capabilities.BatchModelRequests: "Drop it.",
    capabilities.CompactionThreshold: _COMPACTS,
    capabilities.HandleDeferredToolCalls: "Give the profile an approval handler.",
    capabilities.ModelFallback: _RETRIES,
    capabilities.NativeCompaction: _COMPACTS,
    capabilities.RequestInput: "Have the agent ask in its answer, in a session.",
    capabilities.RetryOnModelErrors: _RETRIES,
}
_ONLY_READ = {"file_search", "web_fetch", "web_search", "x_search", "tool_search"}
"""Kinds of native tool. Every agent has the last, which is idle unless a tool is deferred."""


def refuse(what: str, remedy: str) -> NoReturn:
    raise CapabilityError(f"PydanticAdapter can't run an agent with {what}. {remedy}")


def check_agent(agent: object) -> None:
    """All that shows before a run. What a run adds is checked before each of its requests."""
    if not isinstance(agent, Agent):
        if isinstance(agent, AbstractAgent):
            refuse(f"the wrapper {type(agent).__name__}", f"Pass the Agent inside it. {_STORES}")
        raise ProfileError(f"agent must be a Pydantic AI Agent, not {agent!r}.")
    check_capability(agent.root_capability)
    check_offer((), agent.root_capability.get_native_tools())
    for toolset in agent.toolsets:
        toolset.apply(_check_toolset)
    if agent.validation_context is not None and output_type_of(agent):
        refuse("validation_context for its output", "Use an output_validator, which gets ctx.")


def check_capability(root: AbstractCapability[Any]) -> None:
    root.apply(_check_one)


def _check_one(capability: AbstractCapability[Any]) -> None:
    if isinstance(capability, WrapperCapability):
        check_capability(capability.wrapped)
    kind = type(capability)
    what = f"the capability {kind.__name__}"
    for base in kind.__mro__:
        if base in _REMEDIES:
            refuse(what, _REMEDIES[base])
        if base.__module__.startswith("pydantic_ai.durable_exec"):
            refuse(what, _STORES)
    if capability.defer_loading:
        refuse(f"defer_loading on {what}", _ON_DEMAND)
    if capability.get_model() is not None or capability.has_resolve_model_id:
        refuse(f"{what}, which chooses a model", "Give the agent or the profile one model.")
    if capability.has_wrap_run_event_stream or capability.has_on_event:
        refuse(f"{what}, which reads its events", "Use job.stream() and the runtime's events.")


def _check_toolset(toolset: AbstractToolset[Any]) -> None:
    if isinstance(toolset, ExternalToolset):
        _refuse_external(toolset.label)
    if isinstance(toolset, FunctionToolset):
        check_offer((tool.tool_def for tool in toolset.tools.values()), ())


def check_offer(tools: Iterable[ToolDefinition], native: Iterable[object]) -> None:
    for tool in tools:
        if tool.kind == "external":
            _refuse_external(repr(tool.name))
        if tool.defer_loading:
            refuse(f"defer_loading on the tool {tool.name!r}", _ON_DEMAND)
    for each in native:
        if isinstance(each, native_tools.AbstractNativeTool) and each.kind not in _ONLY_READ:
            refuse(
                f"the native tool {type(each).__name__}",
                "Its provider runs it, where no approval or stop reaches. Use a function tool.",
            )


def _refuse_external(name: str) -> NoReturn:
    refuse(f"the external tools of {name}", "Write function tools that await their results.")


def output_type_of(agent: Agent[Any, Any]) -> object:
    """None for text."""
    members = tuple(_members(agent.output_type))
    return None if members == (str,) else Union[members]  # noqa: UP007


def _members(spec: Any) -> Iterator[object]:
    if isinstance(spec, output.ToolOutput):
        yield from _members(spec.output)
    elif isinstance(spec, output.NativeOutput | output.PromptedOutput):
        yield from _members(spec.outputs)
    elif isinstance(spec, Sequence) or get_origin(spec) in (Union, type(int | str)):
        for each in get_args(spec) or spec:
            yield from _members(each)
    elif isinstance(spec, output.TextOutput | partial) or inspect.isroutine(spec):
        name = getattr(spec, "__name__", type(spec).__name__)
        refuse(f"the output function {name}", "Make it a tool or an output_validator.")
    elif spec in (BinaryImage, output.PendingModelResponse):
        refuse(f"{spec.__name__} as output", "Drop it.")
    elif spec is not DeferredToolRequests:  # Approvals are answered within the run.
        yield spec
