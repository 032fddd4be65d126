"""openai-agents, with one client and tracing off: `Runner.run`, or `Runner.run_streamed`."""

from agents import (
    Agent,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    Runner,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI

from benchmarks.contender import Unsupported
from benchmarks.steps.client import Client, model_name
from benchmarks.steps.script import INSTRUCTIONS

set_tracing_disabled(True)

_MODELS = {"chat": OpenAIChatCompletionsModel, "responses": OpenAIResponsesModel}
_TURNS = 50


class OpenAIAgents(Client):
    def build(self, protocol):
        if protocol not in _MODELS:
            raise Unsupported("It reaches Messages only through another library, such as LiteLLM.")
        model = _MODELS[protocol](model_name(protocol), AsyncOpenAI())
        tools = [function_tool(self.fetch)]
        return Agent("auditor", instructions=INSTRUCTIONS, model=model, tools=tools)

    async def run(self, agent, task):
        return (await Runner.run(agent, task, max_turns=_TURNS)).final_output

    async def stream(self, agent, task, hear):
        async for event in Runner.run_streamed(agent, task, max_turns=_TURNS).stream_events():
            if event.type == "raw_response_event" and event.data.type.endswith("output_text.delta"):
                hear(event.data.delta)
