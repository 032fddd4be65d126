"""The `langchain` driver: a graph from `create_agent`, which all runs of a profile share.

The graph has no tool node, so it stops after each response. The runtime runs the tools, because a
result that is inside a graph when it's cancelled is lost, and the graph goes on from its checkpoint
with their results and any new input.
"""

import functools
from typing import Any

import attrs
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.graph.state import CompiledStateGraph

from kedi_actors.bridge.host import Host
from kedi_actors.bridge.remote_port import RemotePort
from kedi_actors.bridge.sides import Side
from kedi_actors.port import RESULT_RECEIVED, RESULT_TOOL, Answer, Port, Setup, ToolResult
from kedi_adapters.langchain.middleware import Boundary, Cargo
from kedi_adapters.langchain.models import open_model
from kedi_adapters.langchain.reading import calls_in, commentary_and_answer


@attrs.frozen
class GraphDriver:
    _graph: CompiledStateGraph[Any, Cargo, Any, Any]
    _host: Host
    _loop: Side

    @classmethod
    async def connect(cls, setup: Setup, host: Host) -> "GraphDriver":
        loop = await host.side("asyncio")
        graph = create_agent(
            await open_model(setup, loop), middleware=[Boundary(setup)], context_schema=Cargo
        )
        return cls(graph.with_config(run_name=setup.profile), host, loop)

    async def __call__(self, port: Port) -> Answer:
        remote = RemotePort(port, self._host)
        checkpointer = InMemorySaver(serde=_ByReference())
        thread: RunnableConfig = {
            "configurable": {"thread_id": port.run_id, CONFIG_KEY_CHECKPOINTER: checkpointer}
        }
        unsent: list[AnyMessage] = list(port.state or ())
        calls = calls_in(unsent[-1]) if unsent and isinstance(unsent[-1], AIMessage) else []
        # By name alone, because the result may be that of an earlier turn.
        results = await port.results_of([call.id for call in calls if call.name != RESULT_TOOL])
        while True:
            inputs = await port.take_input(for_request=True)
            by_id = {result.call_id: result for result in results}
            unsent += (_message(by_id.get(c.id, ToolResult(c.id, RESULT_RECEIVED))) for c in calls)
            unsent += (HumanMessage(item.text) for item in inputs)
            step = functools.partial(
                self._graph.ainvoke,
                {"messages": unsent},
                thread,
                context=Cargo(remote, [item.id for item in inputs], list(by_id)),
                durability="exit",
            )
            reply = (await self._loop.run(step, "the LangChain graph"))["messages"][-1]
            commentary, answer = commentary_and_answer(reply)
            for message in commentary:
                port.say(message)
            unsent, calls = [], calls_in(reply)
            work = [c for c in calls if c.name != RESULT_TOOL or port.output_schema is None]
            if not work:
                return answer
            results = await port.call_tools(work)


def _message(result: ToolResult) -> ToolMessage:
    status = "error" if result.is_error else "success"
    return ToolMessage(result.text, tool_call_id=result.call_id, status=status)


class _ByReference:
    """Checkpoints never leave memory, and LangGraph's format can't hold all that JSON can."""

    def dumps_typed(self, obj: Any) -> tuple[str, Any]:
        return "reference", obj

    def loads_typed(self, data: tuple[str, Any]) -> Any:
        return data[1]
