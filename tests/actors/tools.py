"""Tools and adapters that stop where a test wants them to."""

import functools
import threading

import trio
import trio.testing

from kedi_actors import KediRuntime, Profile, tool
from kedi_actors.adapter import AgentAdapter
from kedi_actors.testing import ScriptedAdapter, ScriptedModel, call

settle = trio.testing.wait_all_tasks_blocked


def scripted(*profiles, **options):
    return KediRuntime(profiles, adapter=ScriptedAdapter(), **options)


def worker(*steps, tools=(), **options):
    """A runtime with the one profile "worker", and that profile's model."""
    model = ScriptedModel(*steps)
    return scripted(Profile("worker", model=model, tools=tools), **options), model


def chain(depth, *, tools, bottom, **options):
    """Profiles "level1" to "levelN". Each calls the first tool while it waits for the next."""
    profiles = [Profile(f"level{depth}", model=ScriptedModel(*bottom), tools=tools, **options)]
    for level in range(1, depth):
        child = f"level{level + 1}"
        batch = [call(tools[0].__name__), call("delegate_task", subagent=child, task="Dig.")]
        model = ScriptedModel(batch, "Surfaced.")
        profiles.append(
            Profile(f"level{level}", model=model, tools=tools, subagents=[child], **options)
        )
    return profiles


class Park:
    """`tool` is a Trio tool named "park". It runs until cancelled, then cleans up."""

    def __init__(self, cleanup=0):
        self.entered = self.running = 0

        @tool(risk="read_only", library="trio")
        async def park():
            self.entered += 1
            self.running += 1
            try:
                await trio.sleep_forever()
            finally:
                if cleanup:
                    with trio.CancelScope(shield=True):
                        await trio.sleep(cleanup)
                self.running -= 1

        self.tool = park


class Block:
    """`tool` is a threaded tool named "block". Once released, it returns `then()`."""

    def __init__(self, then=lambda: "the thread's result"):
        self.started, self.release = trio.Event(), threading.Event()
        token = trio.lowlevel.current_trio_token()

        @tool(risk="read_only")
        def block():
            token.run_sync_soon(self.started.set)
            self.release.wait()
            return then()

        self.tool = block


class Agent(AgentAdapter):
    """Drives a scripted model with a loop of its own."""

    library, uses_result_tool = "trio", False

    def with_stand_in(self, model):
        return self

    async def run(self, turn):
        while True:
            request = await turn.next_request()
            reply = await turn.send(request, functools.partial(request.model.respond, request))
            if turn.is_answer(reply):
                return
            await turn.run_calls(reply.calls)


class NativeStop(Agent):
    """A backend that has to be asked to stop, as a harness in another process does."""

    def __init__(self, stop):
        super().__init__()
        self._stop = stop

    async def run(self, turn):
        with turn.native_stop(self._stop):
            await super().run(turn)


async def stragglers_gone(runtime):
    with trio.fail_after(10):
        while runtime.statistics().stragglers:
            await trio.lowlevel.checkpoint()
