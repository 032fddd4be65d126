"""openai-agents, with its agents built once and tracing off.

A child is `Runner.run`, stopped by cancelling its task. `run_streamed` with its `cancel()` is no
faster, and `to_input_list()` then drops the whole open turn with its finished results. So history
is kept by `RunHooks`, which hear of each tool as it finishes, and calls that are still open get an
error result. Delegation is a tool that awaits `Runner.run`. The fake model is a `Model` that does
the least it can, since the library's `ScriptedModel` copies every request twice.
"""

import asyncio
from functools import partial

from agents import (
    Agent,
    Model,
    ModelResponse,
    RunHooks,
    Runner,
    Usage,
    function_tool,
    set_tracing_disabled,
)
from agents.testing import assistant_message, function_call

from benchmarks.contender import OnTasks
from benchmarks.probe import Transcript

set_tracing_disabled(True)


class Fake(Model):
    def __init__(self, reply):
        self._reply = reply

    async def get_response(self, system_instructions, input, *arguments, **options):
        reply = self._reply(input)
        if isinstance(reply, str):
            output = [assistant_message(reply)]
        else:
            output = [function_call(call.name, call.arguments, call_id=call.id) for call in reply]
        return ModelResponse(output, Usage(), None)

    def stream_response(self, *arguments, **options):
        raise NotImplementedError("No run here is streamed.")


def _read(items):
    return Transcript(
        [item["content"] for item in items if item.get("role") == "user"],
        [item["call_id"] for item in items if item.get("type") == "function_call"],
        {item["call_id"]: item["output"] for item in items if "output" in item},
    )


class Job(RunHooks):
    def __init__(self, agent, task):
        self._agent, self._history, self._open = agent, [], set()
        self.run(task)

    def run(self, prompt):
        for call_id in list(self._open):
            self._answer(call_id, "Interrupted.")
        self._history.append({"role": "user", "content": prompt})
        self.task = asyncio.create_task(self._run())
        self.stop = self.task.cancel

    async def on_llm_end(self, context, agent, response):
        self._history += response.to_input_items()
        self._open = {item.call_id for item in response.output if item.type == "function_call"}

    async def on_tool_end(self, context, agent, tool, result):
        self._answer(context.tool_call_id, result)

    def _answer(self, call_id, output):
        if call_id in self._open:
            self._open.remove(call_id)
            self._history.append(
                {"type": "function_call_output", "call_id": call_id, "output": output}
            )

    async def _run(self):
        return (await Runner.run(self._agent, [*self._history], hooks=self)).final_output


class OpenAIAgents(OnTasks):
    def __init__(self):
        super().__init__()
        self._child = Agent(
            "child",
            model=Fake(lambda items: self.probe.respond(partial(_read, items))),
            tools=[function_tool(fn) for fn in self.probe.tools],
        )
        self._parent = Agent(
            "parent", model=Fake(self._lead), tools=[function_tool(self.ask_child)]
        )

    def _lead(self, items):
        last = items[-1]
        return last.get("output") or [self.probe.call("ask_child", task=last["content"])]

    async def ask_child(self, task: str) -> str:
        """Give a task to the child."""
        return (await Runner.run(self._child, task)).final_output

    async def start(self, scope, task):
        scope.append(job := Job(self._child, task))
        return job

    async def interrupt(self, job, message):
        await self.cancel(job)
        job.run(message)

    async def delegate(self, task):
        return (await Runner.run(self._parent, task)).final_output
