"""kedi-actors with its defaults, given only the model's name."""

from contextlib import asynccontextmanager

from benchmarks.steps.client import Client
from benchmarks.steps.script import INSTRUCTIONS, MODELS
from kedi_actors import KediRuntime, Profile


class Kedi(Client):
    def __init__(self, adapter, library="trio"):
        super().__init__(library)
        profiles = [
            Profile(
                name, instructions=INSTRUCTIONS, model=model, tools=[self.fetch], approval="allow"
            )
            for name, model in MODELS.items()
        ]
        self._runtime = KediRuntime(profiles, adapter=adapter)

    @asynccontextmanager
    async def open(self):
        async with super().open(), self._runtime:
            yield

    def build(self, protocol):
        return protocol

    async def run(self, agent, task):
        return (await self._runtime.run(agent, task)).output

    async def stream(self, agent, task, hear):
        async with self._runtime.subagents() as scope:
            job = await scope.start(agent, task, stream=True)
            async for delta in job.stream():
                hear(delta.text)
            await job.wait()
