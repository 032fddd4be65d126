import os
import signal

import psutil
import pytest
import trio

from kedi_actors import KediRuntime, Profile, SubagentFailed
from kedi_actors.adapter import ToolResult
from kedi_actors.testing import ScriptedAdapter
from kedi_adapters import RayAdapter
from tests.adapters.ray.cluster import add_node
from tests.adapters.ray.inside.processes import gone
from tests.adapters.ray.tools import TOOLS, Obedient, on_ray, plan, results
from tests.programs import finish, start_program


@pytest.mark.parametrize("lost", ["worker", "node"])
async def test_a_loss_mid_tool_fails_one_task_and_keeps_what_finished(cluster, board, events, lost):
    node = add_node(cluster, "doomed") if lost == "node" else None
    there = on_ray(resources={"doomed" if node else "far": 1})
    profiles = [
        Profile("unlucky", adapter=there, tools=TOOLS, approval="allow"),
        Profile("sibling", adapter=on_ray(resources={"near": 1}), tools=TOOLS),
    ]
    with events.listening():
        async with KediRuntime(profiles).subagents() as agents:
            sibling = await agents.start("sibling", plan(board.block()))
            line, _ = await board.blocked()
            job = await agents.start("unlucky", plan(("echo", {"words": "Paid."}), board.block()))
            _, [worker] = await board.blocked()
            await events.tool_completed("echo")

            if node:
                cluster.remove_node(node, allow_graceful=False)
            else:
                os.kill(worker, signal.SIGKILL)

            with pytest.raises(SubagentFailed, match=r"worker is gone.*finished: echo") as failure:
                await job.wait()
            await line.send_all(b"Unharmed.")
            assert await results(sibling) == ["Unharmed."]

    assert failure.value.__cause__.finished == (("echo", "Paid."),)
    assert events.states(job) == ["started", "failed"]
    await gone(worker)


async def test_a_resume_goes_on_from_what_a_lost_worker_had_finished(board):
    profile = Profile("agent", adapter=on_ray(), tools=TOOLS, approval="allow")
    async with KediRuntime([profile]).subagents() as agents:
        job = await agents.start("agent", plan(("echo", {"words": "Paid."}), board.block()))
        _, [worker] = await board.blocked()
        os.kill(worker, signal.SIGKILL)
        with pytest.raises(SubagentFailed) as failure:
            await job.wait()

        paid, cut = await results(await job.resume(plan()))

    recorded = [each.text for each in failure.value.transcript if isinstance(each, ToolResult)]
    assert recorded == [paid, cut]
    assert paid == "Paid."
    assert "effects unknown" in cut


async def test_a_worker_that_is_lost_before_its_task_begins_is_replaced_but_not_for_ever():
    placed = []

    class Misplaced(RayAdapter):
        async def start_worker(self):
            placed.append(None)
            if len(placed) > 5:
                return await super().start_worker()
            # It dies while it waits for a place, as one does on a node that has died.
            link = await on_ray(resources={"nowhere": 1}).start_worker()
            await link.kill()
            return link

    runtime = KediRuntime([Profile("agent")], adapter=Misplaced(ScriptedAdapter(Obedient())))

    with pytest.raises(SubagentFailed, match=r"worker is gone.*finished: none"):
        await runtime.run("agent", plan())
    assert len(placed) == 3
    assert (await runtime.run("agent", plan())).output == "[]"


@pytest.mark.parametrize("whose", ["the application's", "its own"])
async def test_workers_end_when_their_owner_is_killed(cluster, board, whose):
    join = f'import ray; ray.init(address={cluster.address!r}, _node_ip_address="127.0.0.1")'
    owner = start_program(f"""
        import os, trio
        from kedi_actors import KediRuntime, Profile
        from tests.adapters.ray.tools import TOOLS, on_ray, plan

        {"del os.environ['RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER']" if whose == "its own" else join}
        runtime = KediRuntime([Profile("agent", tools=TOOLS)], adapter=on_ray())
        trio.run(runtime.run, "agent", plan({board.block()!r}))
    """)
    try:
        _, [worker] = await board.blocked()
        its_ray = psutil.Process(owner.pid).children(recursive=True)
        listening = [
            c.laddr.ip for p in its_ray for c in p.net_connections() if c.status == "LISTEN"
        ]
        commands = {process: " ".join(process.cmdline()) for process in its_ray}
    finally:
        owner.kill()
        await trio.to_thread.run_sync(finish, owner)

    # Ray's two agents take their time to notice that their node is gone.
    await gone(worker, *(p.pid for p in its_ray if not commands[p].strip().endswith("Agent")))
    assert bool(its_ray) == (whose == "its own")
    assert set(listening) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert not [command for command in commands.values() if "dashboard.py" in command]
