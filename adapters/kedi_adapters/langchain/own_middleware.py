"""The middleware that an application builds its agent with."""

from collections.abc import Callable
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, hook_config
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from kedi_actors import ProfileError
from kedi_adapters.langchain.anatomy import Anatomy
from kedi_adapters.langchain.own import current
from kedi_adapters.langchain.sending import Handler


def build(agent: Callable[..., object], read_only: frozenset[str]) -> Anatomy:
    ours = KediBoundary()
    anatomy = Anatomy.of(agent([ours]), ours, lambda *args: current.get().call_model(*args))
    if unknown := sorted(read_only - anatomy.tools.keys()):
        raise ProfileError(f"read_only names {unknown}, but the agent has {sorted(anatomy.tools)}.")
    return anatomy


class KediBoundary(AgentMiddleware[Any, Any]):
    """One graph serves many runs at once, so each hook finds its own."""

    async def abefore_agent(self, state: Any, runtime: Any) -> dict[str, Any]:
        return current.get().state.restored()

    async def abefore_model(self, state: Any, runtime: Any) -> dict[str, Any]:
        current.get().take_stock(state)
        carried = await current.get().next_messages()
        return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *carried]}

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> AIMessage:
        return await current.get().ask(request, handler)

    @hook_config(can_jump_to=["end"])
    async def aafter_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        return await current.get().read_answer()

    async def awrap_tool_call(self, request: Any, handler: Any) -> Any:
        return await current.get().call_tool(request, handler)

    async def aafter_agent(self, state: Any, runtime: Any) -> None:
        current.get().take_stock(state)
