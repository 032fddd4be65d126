"""However a workflow stops, its children are joined and its worker goes."""

import asyncio
import os
import signal
import subprocess
import sys
import threading

import anyio
import pytest
import trio

from kedi_actors import tool
from kedi_actors.testing import call
from tests.actors.tools import stragglers_gone
from tests.api.profiles import agent
from tests.programs import ROOT, finish
from tests.sandbox.fixtures import spinning, workers
from tests.workflow.tools import dynamic, results_of, workflow

LEAVE_ONE_PENDING = """
try:
    await asyncio.gather(slow(task="Park."), failing(task="Fail."))
except RuntimeError:
    pass
"""


def pair(log, parked):
    """One child that parks in a tool with slow cleanup, and one that fails once it has."""

    @tool(risk="read_only")
    async def park():
        try:
            parked.set()
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0.01)
            log.append("joined")

    async def fail(request):
        await parked.wait()
        return ValueError()

    return agent("slow", call("park"), tools=[park]), agent("failing", fail)


@pytest.mark.parametrize("ending", ["'early'", "raise ValueError('no')"])
async def test_a_workflow_that_ends_joins_its_pending_children_and_owes_no_wait(ending):
    log = []

    def go_on(request):
        log.append("next request")
        return "Done."

    await results_of(*pair(log, anyio.Event()), steps=[workflow(LEAVE_ONE_PENDING + ending), go_on])

    assert log == ["joined", "next request"]


@pytest.mark.parametrize("host", ["trio", "asyncio"])
@pytest.mark.parametrize("how", ["cancel", "interrupt"])
def test_stopping_the_parent_kills_an_endless_loop_and_joins_its_children(host, how):
    async def main():
        log = []
        batch = [workflow(LEAVE_ONE_PENDING + "while True: pass"), workflow("1")]
        runtime, lead = dynamic(*pair(log, anyio.Event()), steps=[batch])
        async with runtime.subagents(fail_closed=False) as agents:
            job = await agents.start("lead", "Go.")
            worker = await spinning()
            if how == "cancel":
                await job.cancel()
                assert job.status == "cancelled"
            else:
                await job.send("Stop.", interrupt=True)
                await job.wait()
                running, queued = lead.requests[1].results
                assert "Cut off while running" in running.text
                assert "never started" in queued.text
            assert (log, worker.is_running()) == (["joined"], False)

    trio.run(main) if host == "trio" else asyncio.run(main())


async def test_a_pending_child_that_will_not_stop_is_reported():
    release, blocked = threading.Event(), threading.Event()

    @tool(risk="read_only")
    def block():
        blocked.set()
        release.wait()

    async def fail(request):
        await trio.to_thread.run_sync(blocked.wait)
        return ValueError()

    children = agent("slow", call("block"), tools=[block]), agent("failing", fail)
    runtime, lead = dynamic(*children, steps=[workflow(LEAVE_ONE_PENDING)], cleanup_timeout=0.2)
    try:
        await runtime.run("lead", "Go.")
    finally:
        release.set()
    await stragglers_gone(runtime)

    assert lead.requests[1].results[0].text.startswith("CleanupTimeout: 'slow'")


PROGRAM = """
import asyncio, signal, trio
from tests.api.profiles import agent
from tests.sandbox.fixtures import workers
from tests.workflow.tools import dynamic, workflow

signal.signal(signal.SIGINT, signal.default_int_handler)
runtime, _ = dynamic(agent("scout"), steps=[workflow("while True: pass")])
try:
    {}
except KeyboardInterrupt:
    print("left:", workers())
"""


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to the process", "from a terminal"])
@pytest.mark.parametrize(
    "run", ["trio.run(runtime.run, 'lead', 'Go.')", "asyncio.run(runtime.run('lead', 'Go.'))"]
)
async def test_ctrl_c_leaves_no_worker(run, send):
    process = subprocess.Popen(  # noqa: ASYNC220
        [sys.executable, "-c", PROGRAM.format(run)],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        await spinning(process.pid)
        send(process.pid, signal.SIGINT)
    finally:
        ended = finish(process)

    assert ended.stdout == "left: []\n"
    assert workers() == []
