"""One small application, built afresh to stand for each restart."""

import json

from kedi_actors import Profile
from kedi_actors.testing import ScriptedModel, call, result
from tests.actors.tools import Park, scripted


class App:
    def __init__(self, path, lead="offline", adapter=None):
        echo = ScriptedModel(lambda request: " / ".join(request.user_texts))
        self.runtime = scripted(
            Profile("lead", subagents=["echo", "counter", "idler", "broken"], model=lead),
            Profile("rival", subagents=["echo"]),
            Profile("echo", model=echo, adapter=adapter),
            Profile("counter", model=ScriptedModel(result([1, 2])), output_type=set[int]),
            Profile("idler", model=ScriptedModel(call("park")), tools=[Park().tool]),
            Profile("broken", model=ScriptedModel(OSError("the line is down"))),
            subagent_state_path=path,
        )

    def scope(self, parent="lead", owner="ticket-7", **options):
        return self.runtime.subagents(parent, owner=owner, **options)

    async def complete(self, task="One.", **options):
        async with self.scope(**options) as agents:
            return await (await agents.start("echo", task)).wait()


def stored_runs(path):
    return [run for each in json.loads(path.read_text())["conversations"] for run in each["runs"]]
