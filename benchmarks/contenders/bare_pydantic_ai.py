"""Pydantic AI by itself: one `Agent`, and one `Agent.run` for each child.

It's stopped by its own `CancellationToken`, and resumed from the messages that `RunCancelled`
holds. They go through `repair_messages`, without which some of them refuse a new prompt. Delegation
is the pattern in its manual: a tool that awaits the child's `run`.
"""

import asyncio

from pydantic_ai import Agent, CancellationToken
from pydantic_ai.exceptions import RunCancelled
from pydantic_ai.messages import repair_messages

from benchmarks.contender import OnTasks
from benchmarks.contenders.function_model import child_model, parent_model


class Job:
    def __init__(self, agent, prompt):
        self._agent, self._history, self._prompts = agent, [], []
        self.run(prompt)

    def run(self, prompt):
        token = CancellationToken()
        self._prompts.append(prompt)
        self.stop, self.task = token.cancel, asyncio.create_task(self._run(token))

    async def _run(self, token):
        try:
            result = await self._agent.run(
                self._prompts[0] if len(self._prompts) == 1 else self._prompts,
                message_history=self._history and repair_messages(self._history),
                cancellation_token=token,
            )
        except RunCancelled as cancelled:
            if history := cancelled.all_messages():
                self._history, self._prompts = history, []
        else:
            return result.output


class BarePydanticAI(OnTasks):
    def __init__(self):
        super().__init__()
        self._child = Agent(child_model(self.probe), name="child", tools=self.probe.tools)
        model = parent_model(lambda task: self.probe.call("ask_child", task=task))
        self._parent = Agent(model, name="parent", tools=[self.ask_child])

    async def ask_child(self, task: str) -> str:
        """Give a task to the child."""
        return (await self._child.run(task)).output

    async def start(self, scope, task):
        scope.append(job := Job(self._child, task))
        return job

    async def interrupt(self, job, message):
        job.stop()
        await job.task
        job.run(message)

    async def delegate(self, task):
        return (await self._parent.run(task)).output
