"""The `langchain` driver: a graph from `create_agent`, which all runs of a profile share."""

from functools import partial
from typing import Any

import attrs
from langchain.agents import create_agent
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.graph.state import CompiledStateGraph

from kedi_actors.adapter import Setup, Side, Turn, event_loop
from kedi_adapters.langchain.middleware import RequestBoundary
from kedi_adapters.langchain.models import open_model


@attrs.frozen
class GraphDriver:
    _graph: CompiledStateGraph[Any, Any, Any, Any]
    _loop: Side

    @classmethod
    async def connect(cls, setup: Setup) -> "GraphDriver":
        loop = await event_loop("asyncio")
        graph = create_agent(await open_model(setup, loop), middleware=[RequestBoundary()])
        return cls(graph.with_config(run_name=setup.profile), loop)

    async def run(self, turn: Turn) -> None:
        await self._loop.run(partial(self._invoke, turn), "the LangChain graph")

    async def _invoke(self, turn: Turn) -> None:
        # Without one of its own, it would write to that of a graph that the caller is running.
        checkpointer = InMemorySaver(serde=_ByReference())
        thread: RunnableConfig = {
            "configurable": {"thread_id": turn.run.run_id, CONFIG_KEY_CHECKPOINTER: checkpointer}
        }
        with RequestBoundary.serving(turn):
            await self._graph.ainvoke({"messages": []}, thread, durability="exit")


class _ByReference:
    """Checkpoints never leave memory, and LangGraph's format can't hold all that JSON can."""

    def dumps_typed(self, obj: Any) -> tuple[str, Any]:
        return "reference", obj

    def loads_typed(self, data: tuple[str, Any]) -> Any:
        return data[1]
