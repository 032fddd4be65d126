"""pydantic-ai-harness: `SubAgents` for delegation, and `DelegationTasks` for the rest.

Children are started, cancelled and resumed through the public methods of `DelegationTasks`, in
memory. Its runner here is a plain `Agent.run`, which spares it the streaming and the events that
its `delegate_task` tool would add. History is repaired as for bare Pydantic AI.
"""

from pydantic_ai import Agent
from pydantic_ai.messages import repair_messages
from pydantic_ai_harness.sub_agents import DelegationTasks, SubAgent, SubAgents

from benchmarks.contender import Contender
from benchmarks.contenders.function_model import child_model, parent_model


class Harness(Contender):
    def __init__(self):
        super().__init__()
        self._child = Agent(child_model(self.probe), name="child", tools=self.probe.tools)
        self._parent = Agent(
            parent_model(
                lambda task: self.probe.call("delegate_task", agent_name="child", task=task)
            ),
            name="parent",
            capabilities=[SubAgents(agents=[SubAgent(self._child)])],
        )

    def scope(self):
        return DelegationTasks().opened()

    async def start(self, scope, task):
        await self._launch(scope, task, None)
        return scope, next(reversed(scope.records.values()))

    async def interrupt(self, job, message):
        owner, record = job
        await self.cancel(job)
        prompt = message if record.messages else f"{record.prompt}\n{message}"
        await self._launch(owner, prompt, record.id)

    async def cancel(self, job):
        owner, record = job
        await owner.cancel(record.id, user=False)  # One that a user stopped can't be resumed.

    async def wait(self, job):
        owner, record = job
        await owner.wait_children(None)
        return record.output

    async def delegate(self, task):
        return (await self._parent.run(task)).output

    async def _launch(self, owner, prompt, resume):
        await owner.delegate(
            agent_name="child",
            prompt=prompt,
            conversation_id="benchmark",
            model=None,
            background=True,
            resume=resume,
            run=self._run,
        )

    async def _run(self, record):
        history = record.messages and repair_messages(record.messages)
        return (await self._child.run(record.prompt, message_history=history)).output
