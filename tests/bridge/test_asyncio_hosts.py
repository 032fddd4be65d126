"""The whole API under an asyncio application, on the stock loop and on uvloop."""

import asyncio
import sys
import threading

import anyio
import pytest
import sniffio
import uvloop

from kedi_actors import (
    AgentRunStateEvent,
    AsyncAgentEventQueue,
    CleanupTimeout,
    Profile,
    ScopeClosed,
    SubagentCancelled,
    UnobservedWork,
    observe_agent_events,
    tool,
)
from kedi_actors.testing import ScriptedModel, call, result
from kedi_adapters import DirectAdapter, PydanticAdapter
from tests.actors.tools import scripted, worker
from tests.events.test_stream import story
from tests.programs import run_program


@pytest.fixture(params=[asyncio.SelectorEventLoop, uvloop.new_event_loop], ids=["stock", "uvloop"])
def run(request):
    def run(main):
        with asyncio.Runner(loop_factory=request.param) as runner:
            return runner.run(main())

    return run


class Park:
    """An asyncio tool whose cleanup lasts until `may_end` is set."""

    def __init__(self):
        self.entered, self.cleaning, self.may_end = (asyncio.Event() for _ in range(3))
        self.ended = False

        @tool(risk="read_only")
        async def park():
            self.entered.set()
            try:
                await asyncio.Future()
            finally:
                self.cleaning.set()
                await self.may_end.wait()
                self.ended = True

        self.tool = park


def test_every_public_coroutine_works(run):
    async def main():
        park = Park()
        park.may_end.set()
        steps = [call("send_parent_message", message="Under way.")], call("park"), result(1), "Yes."
        runtime = scripted(
            Profile("boss", subagents=["worker"]),
            Profile("worker", model=ScriptedModel(*steps), tools=[park.tool]),
        )
        async with runtime, runtime.subagents(parent="boss") as agents:
            job = await agents.start("worker", "Work.", output_type=int)
            assert [m.message for m in await agents.receive_messages(wait=True)] == ["Under way."]
            await park.entered.wait()
            assert (await job.send("Stop.", interrupt=True)).status == "interrupt_requested"
            assert [done async for done in agents.as_completed([job])] == [job]
            assert (await job.wait()).output == 1
            assert (await (await job.follow_up("Sure?")).wait()).output == "Yes."
            assert not await job.cancel()
        with pytest.raises(ScopeClosed):
            await job.wait()
        with pytest.raises(UnobservedWork):
            async with runtime.subagents() as agents:
                await agents.start("worker", "Work.")

    run(main)


def test_a_tool_runs_on_the_hosts_loop_unless_it_asks_for_trio(run):
    async def main():
        bound_to_the_loop = asyncio.get_running_loop().create_future()

        @tool(risk="read_only")
        async def ask():
            asked.set()
            return await bound_to_the_loop

        @tool(risk="read_only", library="trio")
        async def where():
            return sniffio.current_async_library()

        asked = asyncio.Event()
        runtime, model = worker([call("ask"), call("where")], "Done.", tools=[ask, where])
        running = asyncio.create_task(runtime.run("worker", "Work."))
        await asked.wait()
        bound_to_the_loop.set_result("the host's answer")
        await running
        assert [r.text for r in model.requests[1].results] == ["the host's answer", "trio"]

    run(main)


def test_scope_exit_absorbs_repeated_cancellation_until_the_teardown_ends(run):
    async def main():
        park, sink = Park(), AsyncAgentEventQueue()
        runtime, _ = worker(call("park"), tools=[park.tool])
        async with observe_agent_events(sink):
            running = asyncio.create_task(runtime.run("worker", "Work."))
            await park.entered.wait()
            running.cancel()
            await park.cleaning.wait()
            for _ in range(20):
                running.cancel()
                await asyncio.sleep(0)
            assert not running.done()
            park.may_end.set()
            with pytest.raises(asyncio.CancelledError):
                await running
            assert (park.ended, runtime.statistics().tasks) == (True, ())
        events = [sink.queue.get_nowait() for _ in range(sink.queue.qsize())]
        assert story(events) == ["started", "cancelled"]

    run(main)


def test_cancellation_at_any_step_leaves_nothing_running(run):
    async def main():
        for steps in range(40):
            park = Park()
            park.may_end.set()
            runtime, _ = worker(call("park"), tools=[park.tool])
            running = asyncio.create_task(runtime.run("worker", "Work."))
            for _ in range(steps * 3):
                await asyncio.sleep(0)
            while running.cancel():  # noqa: ASYNC110
                await asyncio.sleep(0)
            assert running.cancelled()
            assert (runtime.statistics().tasks, park.ended) == ((), park.entered.is_set())

    run(main)


@pytest.mark.parametrize("library", ["asyncio", "anyio"])
def test_a_timeout_around_a_wait_leaves_the_task_running(run, library):
    async def main():
        park = Park()
        park.may_end.set()
        async with worker(call("park"), tools=[park.tool])[0].subagents() as agents:
            job = await agents.start("worker", "Work.")
            await park.entered.wait()
            with pytest.raises(TimeoutError):
                if library == "anyio":
                    with anyio.fail_after(0.01):
                        await job.wait()
                else:
                    await asyncio.wait_for(job.wait(), 0.01)
            assert job.status == "running"
            assert await job.cancel()
            with pytest.raises(SubagentCancelled):
                await job.wait()

    run(main)


def test_a_tool_that_will_not_stop_ends_in_cleanup_timeout(run):
    async def main():
        @tool(risk="read_only")
        async def deaf():
            entered.set()
            while not released.is_set():
                try:
                    await released.wait()
                except asyncio.CancelledError:
                    continue

        entered, released = asyncio.Event(), asyncio.Event()
        runtime, _ = worker(call("deaf"), tools=[deaf], cleanup_timeout=0.05)
        async with runtime.subagents() as agents:
            job = await agents.start("worker", "Work.")
            await entered.wait()
            await job.cancel()
            with pytest.raises(CleanupTimeout, match="tool 'deaf'"):
                await job.wait()
        released.set()

    run(main)


@pytest.mark.parametrize("kind", [PydanticAdapter, DirectAdapter])
def test_concurrent_invokes_in_one_run_after_another_share_an_adapter(run, server, kind):
    server.script("", lambda request: f"Echo: {request.user_texts[0]}")
    adapter = kind("openai-chat:gpt-4o-mini")

    async def main():
        return await asyncio.gather(*(adapter.invoke(prompt=str(n)) for n in range(8)))

    with observe_agent_events((events := []).append):
        assert run(main) == run(main) == [f"Echo: {n}" for n in range(8)]

    runs = [event.state for event in events if isinstance(event, AgentRunStateEvent)]
    assert (runs.count("started"), runs.count("completed")) == (16, 16)
    for thread in threading.enumerate():
        if thread.name == "kedi-trio":
            thread.join()


def test_a_start_that_is_cancelled_too_late_leaves_no_task(run):
    async def hang(request):
        await anyio.sleep_forever()

    async def main():
        runtime, _ = worker(hang)
        async with runtime.subagents() as agents:
            starting = asyncio.create_task(agents.start("worker", "Work."))
            await asyncio.sleep(0)
            while not runtime.statistics().tasks:  # The loop is blocked, so it can't hear of it.
                pass
            starting.cancel()
            await asyncio.wait([starting])
            with pytest.raises(SubagentCancelled, match="the call that started it"):
                await agents.tasks()[0].wait()

    run(main)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="Eager tasks came with Python 3.12.")
def test_what_a_tool_starts_is_joined_under_an_eager_task_factory():
    async def main():
        @tool(risk="read_only")
        async def scatter():
            left.append(asyncio.ensure_future(asyncio.sleep(3600)))

        left = []
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        await worker(call("scatter"), "Done.", tools=[scatter])[0].run("worker", "Work.")
        assert left[0].cancelled()

    asyncio.run(main())


def test_a_scope_left_open_in_a_generator_is_torn_down_in_bounds_as_the_loop_ends():
    done = run_program("""
        import asyncio, threading
        from kedi_actors import tool
        from kedi_actors.testing import call
        from tests.actors.tools import worker

        @tool(risk="read_only")
        def stuck():
            started.set()
            threading.Event().wait()

        async def stream():
            async with runtime.subagents() as agents:
                await agents.start("worker", "Work.")
                yield await asyncio.to_thread(started.wait)

        async def main():
            kept.append(stream())
            await anext(kept[0])

        started, kept = threading.Event(), []
        runtime, _ = worker(call("stuck"), tools=[stuck], cleanup_timeout=0.1)
        asyncio.run(main())
    """)
    (warning,) = done.stderr.splitlines()
    assert "tool 'stuck' (thread)" in warning


def test_trio_asyncio_is_never_imported():
    done = run_program("""
        import asyncio, sys
        from kedi_actors.testing import ScriptedModel
        from kedi_adapters import PydanticAdapter

        print(asyncio.run(PydanticAdapter(ScriptedModel("Hello.")).invoke(prompt="Greet.")))
        print("trio_asyncio" in sys.modules)
    """)
    assert (done.stdout, done.stderr) == ("Hello.\nFalse\n", "")
