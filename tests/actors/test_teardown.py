import asyncio
import contextlib

import pytest
import trio

from kedi_actors import (
    CleanupTimeout,
    Profile,
    SubagentCancelled,
    SubagentTimeout,
    tool,
)
from kedi_actors.testing import ScriptedModel, call
from tests.actors.tools import (
    Block,
    NativeStop,
    Park,
    chain,
    scripted,
    settle,
    stragglers_gone,
    worker,
)


async def test_once_cancel_returns_nothing_below_runs_and_five_levels_take_as_long_as_one(
    autojump_clock,
):
    park = Park(cleanup=3)
    runtime = scripted(*chain(5, tools=[park.tool], bottom=[call("park")]))
    async with runtime.subagents() as agents:
        job = await agents.start("level1", "Dig.")
        await settle()
        assert park.running == 5
        assert await job.cancel()
        assert (park.running, runtime.statistics().tasks, trio.current_time()) == (0, (), 3)
        assert not await job.cancel()
        with pytest.raises(SubagentCancelled):
            await job.wait()


async def test_five_levels_share_one_phase_of_native_stops(autojump_clock):
    park, running_at_stop = Park(), []

    async def stop():
        await trio.sleep(4)
        running_at_stop.append(park.running)

    profiles = chain(5, tools=[park.tool], bottom=[call("park")], adapter=NativeStop(stop))
    async with scripted(*profiles).subagents(fail_closed=False) as agents:
        job = await agents.start("level1", "Dig.")
        await settle()
        await job.cancel()
        assert (job.status, trio.current_time()) == ("cancelled", 4)

    assert running_at_stop == [0] * 5


class Steps(trio.abc.Instrument):
    count = 0

    def before_task_step(self, task):
        self.count += 1


async def redirect_in_vain(profile, started, clock, **options):
    """Redirect a task that won't stop, beside one that is fine. Gives the runtime and error."""
    finish = trio.Event()

    @tool(risk="read_only")
    async def linger():
        await finish.wait()

    sibling = Profile("sibling", model=ScriptedModel(call("linger"), "Fine."), tools=[linger])
    runtime = scripted(profile, sibling, **options)
    async with runtime.subagents() as agents:
        job = await agents.start(profile.name, "Get stuck.")
        other = await agents.start("sibling", "Carry on.")
        await started()
        await job.send("Change course.", interrupt=True)
        trio.lowlevel.add_instrument(steps := Steps())
        clock.autojump_threshold = 0.05
        with pytest.raises(CleanupTimeout) as caught:
            await job.wait()
        clock.autojump_threshold = float("inf")
        assert (trio.current_time(), job.status) == (5, "failed")
        assert steps.count < 100
        finish.set()
        assert (await other.wait()).output == "Fine."
    assert len(profile.model.requests) == 1
    return runtime, str(caught.value)


async def test_a_thread_that_never_returns_is_named_on_time_and_holds_nothing_up(mock_clock):
    block = Block()
    profile = Profile("stuck", model=ScriptedModel(call("block")), tools=[block.tool])
    runtime, error = await redirect_in_vain(profile, block.started.wait, mock_clock)

    assert "tool 'block' (thread)" in error
    assert [s.description for s in runtime.statistics().stragglers] == ["tool 'block' (thread)"]
    block.release.set()
    await stragglers_gone(runtime)


@pytest.mark.parametrize("detached", [False, True])
async def test_an_asyncio_task_that_swallows_cancellation_is_named_on_time(
    bridge, detached, mock_clock
):
    started, token, release = trio.Event(), trio.lowlevel.current_trio_token(), []

    async def swallow():
        released, loop = asyncio.Event(), asyncio.get_running_loop()
        release.append(lambda: loop.call_soon_threadsafe(released.set))
        token.run_sync_soon(started.set)
        while not released.is_set():
            with contextlib.suppress(asyncio.CancelledError):
                await released.wait()

    @tool(risk="read_only", library="asyncio")
    async def stubborn():
        await (asyncio.shield(swallow()) if detached else swallow())

    profile = Profile("stuck", model=ScriptedModel(call("stubborn")), tools=[stubborn])
    runtime, error = await redirect_in_vain(profile, started.wait, mock_clock, bridge=bridge)

    assert "tool 'stubborn' (asyncio)" in error
    release.pop()()
    await stragglers_gone(runtime)


async def test_a_native_stop_that_hangs_is_named_on_time(mock_clock):
    park = Park()
    profile = Profile(
        "stuck",
        adapter=NativeStop(trio.sleep_forever),
        model=ScriptedModel(call("park")),
        tools=[park.tool],
    )
    runtime, error = await redirect_in_vain(profile, settle, mock_clock)

    assert "native stop" in error and "wasn't confirmed within 5 s" in error
    assert (park.running, runtime.statistics().stragglers) == (0, ())


async def test_a_native_stop_that_fails_is_reported_after_local_cleanup():
    async def stop():
        raise ConnectionError("the harness has gone")

    park = Park()
    model = ScriptedModel(call("park"))
    profile = Profile("worker", adapter=NativeStop(stop), model=model, tools=[park.tool])
    async with scripted(profile).subagents() as agents:
        job = await agents.start("worker", "Work.")
        await settle()
        await job.send("Change course.", interrupt=True)
        with pytest.raises(CleanupTimeout, match="the harness has gone"):
            await job.wait()

    assert (park.running, len(model.requests)) == (0, 1)


async def test_shielded_trio_code_gets_its_verdict_on_time_but_holds_up_the_scope(autojump_clock):
    runtime, _ = worker(call("park"), tools=[Park(cleanup=60).tool])
    async with runtime.subagents() as agents:
        job = await agents.start("worker", "Work.")
        await settle()
        await job.cancel()
        with pytest.raises(CleanupTimeout, match="tool 'park'") as caught:
            await job.wait()
        assert trio.current_time() == 5
        assert isinstance(caught.value.__cause__, SubagentCancelled)

    assert (trio.current_time(), runtime.statistics().stragglers) == (60, ())


async def test_a_descendants_earlier_straggler_prevents_a_replacement(autojump_clock):
    boss = ScriptedModel(call("delegate_task", subagent="child", task="Work."), call("park"))
    runtime = scripted(
        Profile("boss", model=boss, subagents=["child"], tools=[Park().tool]),
        Profile(
            "child", model=ScriptedModel(call("park")), tools=[Park(cleanup=60).tool], timeout=1
        ),
    )
    async with runtime.subagents() as agents:
        job = await agents.start("boss", "Delegate.")
        assert "CleanupTimeout" in (await boss.received(2)).results[0].text
        await job.send("Change course.", interrupt=True)
        with pytest.raises(CleanupTimeout, match="tool 'park'"):
            await job.wait()
        assert (trio.current_time(), len(boss.requests)) == (11, 2)


async def test_a_teardown_under_way_keeps_its_deadline(autojump_clock):
    runtime, model = worker(call("park"), tools=[Park(cleanup=60).tool])
    async with runtime.subagents(fail_closed=False) as agents:
        job = await agents.start("worker", "Work.")
        await settle()
        await job.send("Change course.", interrupt=True)
        await trio.sleep(3)
        await job.cancel()
        assert (trio.current_time(), job.status, len(model.requests)) == (5, "failed", 1)


async def test_the_deadline_runs_from_the_start_and_through_redirects(autojump_clock):
    park = Park()
    runtime = scripted(
        Profile("boss", subagents=["worker"]),
        Profile("worker", model=ScriptedModel(lambda request: call("park")), tools=[park.tool]),
        subagent_timeout=10,
    )
    async with runtime.subagents(parent="boss") as agents:
        job = await agents.start("worker", "Work.")
        await trio.sleep(7)
        await job.send("Change course.", interrupt=True)
        with pytest.raises(SubagentTimeout, match="10 s"):
            await job.wait()
        assert (trio.current_time(), job.status) == (10, "timed_out")
        assert (park.entered, park.running) == (2, 0)


async def test_a_full_mailbox_does_not_block_a_cancel():
    runtime, _ = worker(call("park"), tools=[Park().tool])
    async with runtime.subagents(fail_closed=False) as agents:
        job = await agents.start("worker", "Work.")
        await settle()
        while (await job.send("More.")).status == "queued":
            pass
        assert await job.cancel()
        assert job.status == "cancelled"


async def test_cancelling_the_owner_tears_the_tree_down_before_the_scope_exits(autojump_clock):
    park = Park(cleanup=2)
    runtime = scripted(*chain(3, tools=[park.tool], bottom=[call("park")]))
    with trio.move_on_after(1) as timeout:
        await runtime.run("level1", "Dig.")

    assert timeout.cancelled_caught
    assert (park.entered, park.running, trio.current_time()) == (3, 0, 3)


async def test_cancelling_a_wait_leaves_the_task_running(autojump_clock):
    park = Park()
    runtime, _ = worker(call("park"), tools=[park.tool])
    async with runtime.subagents(fail_closed=False) as agents:
        job = await agents.start("worker", "Work.")
        with trio.move_on_after(1):
            await job.wait()
        assert (job.status, park.running) == ("running", 1)


async def test_a_tool_can_cancel_its_own_task():
    jobs = []

    @tool(risk="read_only")
    async def give_up():
        await settle()
        await jobs[0].cancel()

    runtime, _ = worker(call("give_up"), tools=[give_up])
    async with runtime.subagents() as agents:
        jobs.append(await agents.start("worker", "Work."))
        with pytest.raises(SubagentCancelled):
            await jobs[0].wait()


async def test_the_bodys_exception_survives_a_cancellation_during_the_exit(autojump_clock):
    runtime, _ = worker(call("park"), tools=[Park(cleanup=2).tool])
    with pytest.raises(LookupError), trio.move_on_after(1):
        async with runtime.subagents() as agents:
            await agents.start("worker", "Work.")
            await settle()
            raise LookupError


async def test_a_scope_that_owes_no_observation_forgets_old_tasks(monkeypatch):
    monkeypatch.setattr("kedi_actors.runtime.owner.RETAINED", 3)
    async with worker("Done.")[0].subagents(fail_closed=False) as agents:
        for _ in range(10):
            await agents.start("worker", "Work.")
        await settle()
        assert len(agents.tasks()) == 3
