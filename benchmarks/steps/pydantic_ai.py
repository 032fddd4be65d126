"""Pydantic AI by itself: an `Agent` on a model's name, with `run` or `run_stream_events`."""

from pydantic_ai import Agent, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta

from benchmarks.steps.client import Client
from benchmarks.steps.script import INSTRUCTIONS, MODELS


class PydanticAI(Client):
    def build(self, protocol):
        return Agent(
            MODELS[protocol], name="auditor", instructions=INSTRUCTIONS, tools=[self.fetch]
        )

    async def run(self, agent, task):
        return (await agent.run(task)).output

    async def stream(self, agent, task, hear):
        async with agent.run_stream_events(task) as events:
            async for event in events:
                match event:
                    case PartStartEvent(part=TextPart(content=text)):
                        hear(text)
                    case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                        hear(text)
