import json
import select
import signal
from contextlib import suppress

import pytest
import trio

from kedi_actors import SubagentCancelled, SubagentFailed
from kedi_actors.testing import call
from tests.api.profiles import scripted
from tests.mcp.fixtures import OVER_HTTP, alive, appears, results, stdio, until, user
from tests.programs import finish, start_program


@OVER_HTTP
@pytest.mark.parametrize("kind", ["stdio", "server", "legacy"])
async def test_an_interrupt_cancels_its_own_call_and_no_other(kind, web):
    server, folder = stdio() if kind == "stdio" else getattr(web, kind), web.folder
    first = user(server, call("hold", name=f"{kind}1"), call("echo", text="new"), cwd=folder)
    second = user(server, call("hold", name=f"{kind}2"), name="b", cwd=folder)
    async with scripted(first, second).subagents() as agents:
        jobs = [await agents.start(name, "Go.") for name in "ab"]
        await appears(folder / f"{kind}1.started")
        await appears(folder / f"{kind}2.started")
        await jobs[0].send("Stop that.", interrupt=True)
        await jobs[0].wait()
        await appears(folder / f"{kind}1.cancelled")
        (folder / f"{kind}2.go").touch()
        await jobs[1].wait()
    cut_off, new = results(first)
    assert "effects unknown" in cut_off.text
    assert (new.text, results(second)[0].text) == ("new", f"{kind}2 finished")


async def test_an_interrupt_keeps_an_unread_result_and_does_not_wait_for_a_frozen_server(
    tmp_path, monkeypatch
):
    processes, spawn = [], trio.lowlevel.open_process

    async def watched(*command, **options):
        processes.append(await spawn(*command, **options))
        return processes[-1]

    def freeze(request):
        processes[0].send_signal(signal.SIGSTOP)
        return call("echo", text="x" * 500_000)  # More than its pipe holds.

    monkeypatch.setattr(trio.lowlevel, "open_process", watched)
    profile = user(stdio(), call("hold", name="x"), freeze, cwd=tmp_path)
    async with scripted(profile).subagents() as agents:
        job = await agents.start("a", "Go.")
        await appears(tmp_path / "x.started")
        (tmp_path / "x.go").touch()
        select.select([processes[0].stdout], [], [])  # Blocks Trio, so the result stays unread.
        await job.send("Too late.", interrupt=True)
        assert (await profile.model.received(2)).results[0].text == "x finished"

        await until(lambda: not select.select([], [processes[0].stdin], [], 0)[1])
        await job.send("Leave it.", interrupt=True)
        await job.wait()
        processes[0].kill()
    assert "effects unknown" in results(profile)[1].text


async def test_ten_children_share_one_server_and_leave_no_process(tmp_path):
    look = [call("about"), call("spawn", detach=False), call("spawn", detach=True)]
    endings = {"ok": [], "fails": [OSError()], "held": [call("hold", name="x")]}
    profiles = [
        user(stdio("stubborn"), look, *steps, name=name, cwd=tmp_path)
        for name, steps in endings.items()
    ]
    async with scripted(*profiles).subagents() as agents:
        jobs = [await agents.start(name, "Go.") for name in [*endings] * 3 + ["ok"]]
        await profiles[2].model.received(6)
        for job in jobs:
            if job.subagent == "held":
                await job.cancel()
            with suppress(SubagentFailed, SubagentCancelled):
                await job.wait()
        seen = [r.results for p in profiles for r in p.model.requests if r.results]
        [server] = {json.loads(about.text)["pid"] for about, *_ in seen}
        family = [server, *(int(child.text) for _, *children in seen for child in children)]
        assert len(family) == 21 and all(map(alive, family))
    assert {job.status for job in jobs} == {"completed", "failed", "cancelled"}
    assert not any(map(alive, family))


PROGRAM = """
    import asyncio, json, signal, trio
    from kedi_actors.testing import call
    from tests.api.profiles import scripted
    from tests.mcp.fixtures import stdio, user

    def report(request):
        about, child = request.results
        print(json.loads(about.text)["pid"], child.text)
        return call("hold", name="x")

    signal.signal(signal.SIGINT, signal.default_int_handler)
    look = [call("about"), call("spawn", detach=False)]
    runtime = scripted(user(stdio(), look, report, cwd={cwd!r}))
    try:
        {run}
    except KeyboardInterrupt:
        print("interrupted")
"""


@pytest.mark.parametrize(
    "run", ['trio.run(runtime.run, "a", "Go.")', 'asyncio.run(runtime.run("a", "Go."))']
)
def test_ctrl_c_leaves_no_process(run, tmp_path):
    program = start_program(PROGRAM.format(run=run, cwd=str(tmp_path)))
    family = [int(pid) for pid in program.stdout.readline().split()]
    program.send_signal(signal.SIGINT)
    done = finish(program)
    assert (done.stdout, done.stderr) == ("interrupted\n", "")
    assert len(family) == 2 and not any(map(alive, family))
