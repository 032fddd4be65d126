"""deepagents, compiled once, with only the middleware that `create_deep_agent` always adds.

Its `task` tool can't be redirected from outside, so the child that is stopped is itself a deep
agent, driven as in create_agent.py. For delegation it's given the leanest child that it takes: a
`CompiledSubAgent` from a plain `create_agent`.
"""

from deepagents import CompiledSubAgent, create_deep_agent
from langchain.agents import create_agent

from benchmarks.contenders.chat_model import child_model, parent_model
from benchmarks.contenders.create_agent import CreateAgent


class DeepAgent(CreateAgent):
    def build(self):
        probe = self.probe
        lean = create_agent(child_model(probe), probe.tools)
        parent = create_deep_agent(
            parent_model(lambda task: probe.call("task", description=task, subagent_type="child")),
            subagents=[CompiledSubAgent(name="child", description="", runnable=lean)],
        )
        return create_deep_agent(child_model(probe), probe.tools), parent
