import json
from contextlib import contextmanager

import attrs

from kedi_adapters import A2AAdapter
from tests.conformance.backend import TRIO_ASYNCIO, Backend


class Prompted(Backend):
    """An agent with a model of its own, which is asked for a result in the prompt."""

    def result(self, value, summary="Done."):
        return json.dumps({"task_summary": summary, "final_result": value})


@attrs.frozen
class Remote(Prompted):
    streaming: bool = True

    @contextmanager
    def open(self, server, folder):
        from tests.adapters.a2a.agent import Agent

        with Agent(server.url, streaming=self.streaming) as agent:
            yield A2AAdapter(agent.url)


BACKENDS = [
    Remote(f"a2a-{TRIO_ASYNCIO}-stream", A2AAdapter, None, TRIO_ASYNCIO),
    Remote("a2a-thread-poll", A2AAdapter, None, "thread", streaming=False),
]
