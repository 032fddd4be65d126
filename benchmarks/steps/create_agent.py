"""LangChain's `create_agent`, with no middleware and no checkpointer.

A run is `ainvoke`, or the `messages` stream, which is the one that its manual gives for tokens.
"""

from langchain.agents import create_agent
from langchain.chat_models import init_chat_model

from benchmarks.steps.client import Client, model_name
from benchmarks.steps.script import INSTRUCTIONS

_OPTIONS = {
    "chat": {"model_provider": "openai", "use_responses_api": False},
    "responses": {"model_provider": "openai", "use_responses_api": True},
    "messages": {"model_provider": "anthropic", "max_tokens": 4096},
}


class CreateAgent(Client):
    def build(self, protocol):
        model = init_chat_model(model_name(protocol), **_OPTIONS[protocol])
        return create_agent(model, [self.fetch], system_prompt=INSTRUCTIONS)

    async def run(self, agent, task):
        return (await agent.ainvoke({"messages": [("user", task)]}))["messages"][-1].text

    async def stream(self, agent, task, hear):
        async for piece, about in agent.astream(
            {"messages": [("user", task)]}, stream_mode="messages"
        ):
            if about["langgraph_node"] == "model":
                hear(piece.text)
