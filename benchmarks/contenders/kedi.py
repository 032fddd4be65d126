"""kedi-actors through its public API and with its defaults, whichever adapter it has."""

from contextlib import asynccontextmanager, nullcontext

from benchmarks.contender import Contender
from kedi_actors import KediRuntime, Profile, observe_agent_events, tool


class Kedi(Contender):
    def __init__(self, adapter, library="trio", bridge="auto", observed=False):
        self.adapter, self.library, self.bridge = adapter, library, bridge
        self._observed = observed
        super().__init__()

    def models(self):
        """The child's and the parent's."""
        return None, None

    def delegation(self, task):
        return self.probe.call("delegate_task", subagent="child", task=task)

    @asynccontextmanager
    async def open(self):
        child, parent = self.models()
        profiles = [
            Profile("parent", model=parent, subagents=["child"], approval="allow"),
            Profile(
                "child", model=child, tools=[tool(fn, parallel=True) for fn in self.probe.tools]
            ),
        ]
        self.runtime = KediRuntime(profiles, adapter=self.adapter, bridge=self.bridge)
        async with observe_agent_events(lambda event: None) if self._observed else nullcontext():
            yield

    def scope(self):
        return self.runtime.subagents(parent="parent", fail_closed=False)

    async def start(self, scope, task):
        return await scope.start("child", task)

    async def interrupt(self, job, message):
        receipt = await job.send(message, interrupt=True)
        assert receipt.status == "interrupt_requested", receipt

    async def cancel(self, job):
        await job.cancel()

    async def wait(self, job):
        return (await job.wait()).output

    async def delegate(self, task):
        return (await self.runtime.run("parent", task)).output
