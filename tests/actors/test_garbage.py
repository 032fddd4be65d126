"""A run that has ended is freed at once. Cycles would cost the application pauses."""

import pytest

from tests.programs import run_program

PROGRAM = """
    import gc, trio
    from kedi_actors import KediRuntime, Profile, tool
    from kedi_actors.adapter import ModelAdapter, Reply, ToolCall

    class Model(ModelAdapter):
        library = {library!r}

        async def respond(self, request):
            if request.inputs and request.inputs[-1].text == "Park.":
                return Reply([ToolCall("1", "park")])
            if request.inputs and request.inputs[-1].text == "Delegate.":
                return Reply([ToolCall("1", "delegate_task", dict(subagent="child", task="Go."))])
            return Reply("Done.")

    @tool(risk="read_only")
    async def park() -> None:
        parked.release()
        await trio.sleep_forever()

    parked = trio.Semaphore(0)
    profiles = [Profile("parent", subagents=["child"]), Profile("child", tools=[park])]
    runtime = KediRuntime(profiles, adapter=Model())

    async def work():
        await runtime.run("parent", "Delegate.")
        async with runtime.subagents(fail_closed=False) as agents:
            redirected, cancelled, _ = [await agents.start("child", "Park.") for _ in range(3)]
            for _ in range(3):
                await parked.acquire()
            await redirected.send("Stop.", interrupt=True)
            await redirected.wait()
            await cancelled.cancel()

    async def main():
        await work()
        gc.collect()
        gc.disable()
        await work()
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        print([each for each in map(type, gc.garbage) if "kedi" in each.__module__])
        gc.set_debug(0)

    trio.run(main)
"""


@pytest.mark.parametrize("library", ["trio", "asyncio"])
def test_ended_runs_leave_nothing_for_the_collector(library):
    ended = run_program(PROGRAM.format(library=library))

    assert (ended.stdout, ended.stderr) == ("[]\n", "")
