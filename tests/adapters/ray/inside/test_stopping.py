import json

import trio.testing

from kedi_actors import KediRuntime, Profile
from kedi_actors.testing import ScriptedAdapter
from kedi_adapters import RayAdapter
from tests.adapters.ray.inside.processes import gone, is_alive
from tests.adapters.ray.tools import TOOLS, Clinging, Obedient, on_ray, plan, results

BOUND = 1000


def runtime():
    lead = Profile("lead", adapter=ScriptedAdapter(Obedient()), subagents=["agent"])
    profiles = [lead, Profile("agent", tools=TOOLS)]
    return KediRuntime(
        profiles, adapter=on_ray(), cleanup_timeout=BOUND, subagent_timeout=3 * BOUND
    )


async def test_a_redirect_waits_for_a_slow_tool_and_kills_a_stuck_one(board, events, clock):
    with events.listening():
        async with (kedi := runtime()).subagents() as agents:
            job = await agents.start("agent", plan(board.block()))
            line, [first_worker] = await board.blocked()
            await job.send(plan("where", board.block(spawn=True)), interrupt=True)
            await line.send_all(b"Late, but in time.")

            _, stuck = await board.blocked()
            assert stuck[0] == first_worker
            await events.tool_completed("where")
            await job.send(plan("where"), interrupt=True)
            assert (await job.send(plan(), interrupt=True)).reason == "busy"
            clock.jump(BOUND)
            late, before, cut, after = await results(job)
            assert not is_alive(first_worker)

    assert late == "Late, but in time."
    assert "effects unknown" in cut
    assert json.loads(before)["pid"] == first_worker != json.loads(after)["pid"]
    assert json.loads(after)["revision"] == 2
    assert kedi.statistics().stragglers == ()
    await gone(*stuck)


async def test_a_frozen_worker_below_a_local_parent_does_not_prevent_its_redirect(board, clock):
    delegate = "delegate_task", {"subagent": "agent", "task": plan(board.block(freeze=True))}
    async with runtime().subagents() as agents:
        job = await agents.start("lead", plan(delegate))
        _, pids = await board.blocked()
        await job.send(plan(), interrupt=True)
        clock.jump(BOUND)
        [cut] = await results(job)
    assert "effects unknown" in cut
    await gone(*pids)


async def test_a_cut_off_call_has_its_command_ended_and_keeps_its_worker(board):
    async with runtime().subagents() as agents:
        job = await agents.start("agent", plan(("run_a_command", {"port": board.port})))
        _, [worker, command] = await board.blocked()
        await job.send(plan(board.block()), interrupt=True)
        line, [same_worker] = await board.blocked()
        assert (same_worker, is_alive(command)) == (worker, False)
        await line.send_all(b"Done.")
        await job.wait()


async def test_a_killed_worker_takes_the_daemon_of_its_stuck_tool_with_it(board, clock):
    async with runtime().subagents() as agents:
        job = await agents.start("agent", plan(("daemonize", {"port": board.port})))
        _, [orphan] = await board.blocked()
        await job.send(plan(), interrupt=True)
        clock.jump(BOUND)
        await job.wait()
        assert not is_alive(orphan)


async def test_a_backend_that_will_not_close_is_killed_with_its_worker(board, clock):
    adapter = RayAdapter(Clinging(board.port))
    kedi = KediRuntime([Profile("agent")], adapter=adapter, cleanup_timeout=BOUND)
    async with kedi.subagents() as agents:
        job = await agents.start("agent", plan())
        _, [worker] = await board.blocked()
        await trio.testing.wait_all_tasks_blocked()
        clock.jump(BOUND)
        assert await results(job) == []
    await gone(worker)
