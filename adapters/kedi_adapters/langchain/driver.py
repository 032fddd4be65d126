"""The `langchain` driver: a graph from `create_agent`, which all runs of a profile share."""

from functools import partial
from typing import Any

import attrs
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.graph.state import CompiledStateGraph

from kedi_actors import ProfileError
from kedi_actors.adapter import Setup, Side, Turn, event_loop
from kedi_adapters.langchain.anatomy import Anatomy
from kedi_adapters.langchain.middleware import RequestBoundary
from kedi_adapters.langchain.models import open_model
from kedi_adapters.langchain.own import Invocation


@attrs.frozen
class GraphDriver:
    _graph: CompiledStateGraph[Any, Any, Any, Any]
    _model: BaseChatModel
    _loop: Side
    _own: Anatomy | None
    _read_only: frozenset[str]

    @classmethod
    async def connect(
        cls, setup: Setup, own: Anatomy | None, read_only: frozenset[str]
    ) -> "GraphDriver":
        if own and setup.model is not own.model:
            raise ProfileError(
                f"Profile {setup.profile!r} names a model, but its LangChain agent has its own. "
                "Give the model to create_agent."
            )
        loop = await event_loop("asyncio")
        model = await open_model(setup, loop)
        graph = create_agent(model, middleware=[RequestBoundary()])
        return cls(graph.with_config(run_name=setup.profile), model, loop, own, read_only)

    async def run(self, turn: Turn) -> None:
        await self._loop.run(partial(self._take, turn), "the LangChain graph")

    async def _take(self, turn: Turn) -> None:
        if self._own and not turn.run.is_summary:
            invocation = Invocation(turn, self._own, self._model, self._read_only)
            await invocation.run(partial(_invoke, self._own.graph, turn))
        else:
            with RequestBoundary.serving(turn):
                await _invoke(self._graph, turn, {"messages": []})


async def _invoke(
    graph: CompiledStateGraph[Any, Any, Any, Any], turn: Turn, given: Any, context: Any = None
) -> Any:
    # Without one of its own, it would write to that of a graph that the caller is running.
    checkpointer = InMemorySaver(serde=_ByReference())
    thread: RunnableConfig = {
        "configurable": {"thread_id": turn.run.run_id, CONFIG_KEY_CHECKPOINTER: checkpointer}
    }
    return await graph.ainvoke(given, thread, context=context, durability="exit")


class _ByReference:
    """Checkpoints never leave memory, and LangGraph's format can't hold all that JSON can."""

    def dumps_typed(self, obj: Any) -> tuple[str, Any]:
        return "reference", obj

    def loads_typed(self, data: tuple[str, Any]) -> Any:
        return data[1]
