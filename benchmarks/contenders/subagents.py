"""subagents-pydantic-ai, with a child that is built once and can't ask questions.

It has no general-purpose subagent. Children are started by calling its `task` tool directly, in the
background, so no parent model is paid for, and are stopped by its `TaskManager`.
"""

import asyncio
import uuid
from contextlib import asynccontextmanager

from pydantic_ai import Agent, RunContext, RunUsage
from subagents_pydantic_ai import SubAgentConfig, SubAgentToolset

from benchmarks.contender import Contender, Unsupported
from benchmarks.contenders.function_model import child_model, parent_model


class Deps:
    def clone_for_subagent(self, max_depth=0):
        return Deps()


class Subagents(Contender):
    def __init__(self):
        super().__init__()
        child = SubAgentConfig(
            name="child",
            description="",
            instructions="",
            agent=Agent(child_model(self.probe), name="child", tools=self.probe.tools),
            can_ask_questions=False,
        )
        self._toolset = SubAgentToolset([child], include_general_purpose=False)
        self._manager = self._toolset.task_manager
        self._model = parent_model(
            lambda task: self.probe.call("task", description=task, subagent_type="child")
        )
        self._parent = Agent(self._model, name="parent", toolsets=[self._toolset])

    @asynccontextmanager
    async def scope(self):
        run_id = uuid.uuid4().hex
        try:
            yield RunContext(deps=Deps(), model=self._model, usage=RunUsage(), run_id=run_id)
        finally:
            await self._toolset.cancel_run_tasks(run_id)

    async def start(self, scope, task):
        await self._toolset.task(scope, task, "child", mode="async")
        task_id, running = next(reversed(self._manager.tasks.items()))
        return self._manager.get_handle(task_id), running

    async def interrupt(self, job, message):
        raise Unsupported("it keeps no conversation of a cancelled child; steering awaits the tool")

    async def cancel(self, job):
        handle, running = job
        await self._manager.hard_cancel(handle.task_id)
        await asyncio.wait([running])

    async def wait(self, job):
        handle, running = job
        await running
        return handle.result

    async def delegate(self, task):
        return (await self._parent.run(task, deps=Deps())).output
