"""What an application's agent is made of, and what of that is refused.

A compiled graph keeps its model, prompt and middleware only in the closures of `create_agent`.
The private names that reach them are all in `Anatomy.of` and `_links`.
"""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NoReturn, TypeAlias

import attrs
from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool
from langgraph.graph.state import CompiledStateGraph

from kedi_actors import CapabilityError, ProfileError
from kedi_adapters.langchain.sending import Handler

Wrapper: TypeAlias = Callable[[Handler, ModelRequest[Any]], Awaitable[ModelResponse[Any]]]

_CELLS = {
    *("model", "default_tools", "initial_response_format"),
    *("awrap_model_call_handler", "_execute_model_async"),
}
_USAGE = "Write agent=lambda ours: create_agent(..., middleware=[*ours, *yours])."
APPROVALS = "Use the profile's approval."
ONE_MODEL = "Give each model a profile of its own. The runtime retries."
_REFUSED = {
    "AutoModeMiddleware": APPROVALS,
    "HumanInTheLoopMiddleware": APPROVALS,
    "LLMToolEmulator": "Its requests wouldn't be counted. Give the agent stand-in tools.",
    "LLMToolSelectorMiddleware": "Its requests wouldn't be counted. Choose the tools in code.",
    "ModelFallbackMiddleware": ONE_MODEL,
    "ModelRetryMiddleware": "Drop it. The runtime retries, and counts each try.",
    "ModelRouterMiddleware": ONE_MODEL,
    "PIIMiddleware": "The transcript would keep what it removes. Redact before you send.",
    "ProviderToolSearchMiddleware": "Offer the tools from the start.",
    "ShellToolMiddleware": "Its shell would outlive a stop. Run each command in a tool.",
    "SummarizationMiddleware": "Drop it. The runtime compacts.",
}


def refuse(what: str, remedy: str) -> NoReturn:
    raise CapabilityError(f"LangChainAdapter can't run an agent with {what}. {remedy}")


@attrs.frozen
class Anatomy:
    graph: CompiledStateGraph[Any, Any, Any, Any]
    model: BaseChatModel
    tools: dict[str, BaseTool]
    output_type: object

    @classmethod
    def of(cls, graph: object, ours: AgentMiddleware[Any, Any], last: Wrapper) -> "Anatomy":
        """`ours` must come before all other middleware. `last` is put in after it all."""
        if not isinstance(graph, CompiledStateGraph) or "model" not in graph.nodes:
            kind = type(graph).__name__
            raise ProfileError(f"agent= gave a {kind} that create_agent didn't make. {_USAGE}")
        if f"{ours.name}.before_model" not in graph.nodes:
            raise ProfileError(f"agent= left the runtime's middleware out. {_USAGE}")
        nodes: dict[str, Any] = {name: node.bound for name, node in graph.nodes.items()}
        model_node = nodes["model"].afunc
        cells = dict(zip(model_node.__code__.co_freevars, model_node.__closure__, strict=True))
        if not cells.keys() >= _CELLS:
            raise ProfileError(
                "agent= can't read this release of LangChain. Install langchain 1.7."
            )
        hooks = [(n.afunc or n.func).__self__ for name, n in nodes.items() if "." in name]
        around_model = _links(cells["awrap_model_call_handler"].cell_contents)
        chains = hooks, list(around_model), list(_links(nodes["tools"]._awrap_tool_call))
        _check_middleware(chains, ours)
        _check_graph(graph)
        tools = cells["default_tools"].cell_contents
        _check_tools(tools)
        shape = cells["initial_response_format"].cell_contents
        if shape and isinstance(shape.schema, dict):
            refuse("a JSON Schema as its response_format", "Pass that as final_schema.")
        execute = cells["_execute_model_async"].cell_contents
        cells["_execute_model_async"].cell_contents = lambda request: last(execute, request)
        model = cells["model"].cell_contents
        return cls(graph, model, {tool.name: tool for tool in tools}, shape and shape.schema)


def _links(chain: Any) -> Iterator[AgentMiddleware[Any, Any]]:
    """The middleware in a chain of wrappers, outermost first."""
    if inspect.ismethod(method := inspect.unwrap(chain, stop=inspect.ismethod)):
        yield method.__self__  # type: ignore[misc]
        return
    held = inspect.getclosurevars(chain).nonlocals
    for name in ("single_handler", "outer", "inner"):
        if name in held:
            yield from _links(held[name])


def _check_middleware(chains: tuple[list[Any], ...], ours: object) -> None:
    for chain in chains:
        for kind in (kind for each in chain for kind in type(each).__mro__):
            if remedy := _REFUSED.get(kind.__name__):
                refuse(kind.__name__, remedy)
    for first, *_ in chains:
        if first is not ours:
            raise ProfileError(
                f"{first.name} comes before the runtime's middleware, which couldn't then see what "
                f"it does. {_USAGE}"
            )


def _check_graph(graph: CompiledStateGraph[Any, Any, Any, Any]) -> None:
    if graph.checkpointer:
        refuse("a checkpointer", "The runtime keeps the conversation. Use a session or resume().")
    if graph.interrupt_before_nodes or graph.interrupt_after_nodes:
        refuse("interrupt_before or interrupt_after", APPROVALS)


def _check_tools(tools: list[Any]) -> None:
    for tool in tools:
        if isinstance(tool, dict):
            name = tool.get("name") or tool.get("type")
            refuse(f"the provider's tool {name!r}", "No approval would see it. Use a function.")
        if tool.return_direct:
            refuse(
                f"return_direct on {tool.name!r}", "Drop it, and the model will read the result."
            )
