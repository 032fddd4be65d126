"""LangChain's `create_agent`, compiled once, with no middleware and no checkpointer.

A run is stopped by cancelling its task. Its history comes from the `updates` stream, which reports
each tool as it finishes, and is cheaper than a checkpointer. Calls that are still open get an error
result, as a provider would refuse them otherwise. Delegation is the pattern in its manual: a tool
that awaits the child.
"""

import asyncio
from contextlib import aclosing

from langchain.agents import create_agent
from langchain_core.messages import HumanMessage, ToolMessage

from benchmarks.contender import OnTasks
from benchmarks.contenders.chat_model import child_model, parent_model


class Job:
    def __init__(self, graph, task):
        self._graph, self.messages = graph, []
        self.run(task)

    def run(self, prompt):
        self.messages.append(HumanMessage(prompt))
        self.task = asyncio.create_task(self._run())
        self.stop = self.task.cancel

    async def _run(self):
        updates = self._graph.astream({"messages": [*self.messages]}, stream_mode="updates")
        async with aclosing(updates):
            async for update in updates:
                for node in ("model", "tools"):
                    if node in update:
                        self.messages += update[node]["messages"]
        return self.messages[-1].content


class CreateAgent(OnTasks):
    def __init__(self):
        super().__init__()
        self.child, self.parent = self.build()

    def build(self):
        model = parent_model(lambda task: self.probe.call("ask_child", task=task))
        return (
            create_agent(child_model(self.probe), self.probe.tools),
            create_agent(model, [self.ask_child]),
        )

    async def ask_child(self, task: str) -> str:
        """Give a task to the child."""
        return await _ask(self.child, task)

    async def start(self, scope, task):
        scope.append(job := Job(self.child, task))
        return job

    async def interrupt(self, job, message):
        await self.cancel(job)
        answered = {each.tool_call_id for each in job.messages if each.type == "tool"}
        job.messages += [
            ToolMessage("Interrupted.", tool_call_id=call["id"], status="error")
            for each in job.messages
            if each.type == "ai"
            for call in each.tool_calls
            if call["id"] not in answered
        ]
        job.run(message)

    async def delegate(self, task):
        return await _ask(self.parent, task)


async def _ask(graph, task):
    return (await graph.ainvoke({"messages": [HumanMessage(task)]}))["messages"][-1].content
