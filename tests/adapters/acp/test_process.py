import asyncio
import json
import sys

import pytest
import trio.testing

from kedi_actors import KediRuntime, Profile, ProfileError, SubagentFailed, SubagentTimeout
from kedi_adapters import ACPAdapter
from kedi_adapters.acp import session
from tests.adapters.acp.launch import KEY, lines, survivors
from tests.conformance.fixtures import TASK
from tests.model_server import Call, Hold


async def test_it_starts_in_the_cwd_with_no_key_and_no_file_access_of_ours(scenario, tmp_path):
    (cwd := tmp_path.resolve() / "project").mkdir()
    script = scenario.profile("reviewer", [Call("look"), Call("borrow")], "Fine.", cwd=cwd)
    await scenario.run("reviewer")
    seen, borrowed = (json.loads(result.text) for result in script.requests[1].results)
    assert seen["cwd"] == [str(cwd)] * 2
    assert {"AGENT_KEY", "OPENAI_API_KEY"} & set(seen["env"]) == {"AGENT_KEY"}
    assert borrowed == "Method not found"


def test_it_works_under_asyncio_and_ignores_the_default_model(scenario, server):
    server.script("You review.", "From the agent.")
    profile = Profile("reviewer", adapter=scenario.adapter, instructions="You review.")
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        result = runner.run(KediRuntime([profile], model="offline").run("reviewer", TASK))
    assert result.output == "From the agent."


async def test_a_flood_of_stderr_stops_nothing_and_no_process_outlives_the_answer(
    scenario, tmp_path
):
    scenario.profile("reviewer", [Call("flood"), Call("spawn", detached=True)], "Fine.")
    async with scenario.running("reviewer") as job:
        assert (await job.wait()).output == "Fine."
        assert (len(lines(tmp_path, "pids")), survivors(tmp_path)) == (2, [])


async def test_cancel_tells_the_agent_and_returns_once_its_processes_are_gone(
    scenario, tmp_path, monkeypatch
):
    monkeypatch.setattr(session, "CANCEL_SECONDS", 40)  # However slow the machine is.
    thinking = Hold()
    scenario.profile("reviewer", Call("spawn", detached=False), thinking)
    async with scenario.scope(fail_closed=False) as agents:
        job = await agents.start("reviewer", TASK)
        await thinking.reached()
        await job.cancel()
        assert (job.status, survivors(tmp_path)) == ("cancelled", [])
    assert lines(tmp_path, "log") == ["new", "cancel"]


async def test_a_crash_leaves_no_child_and_fails_only_its_task_with_the_end_of_stderr(scenario):
    writing = Hold("A note.")
    children = [Call("spawn", detached=detached) for detached in (False, True)]
    scenario.profile("reviewer", [Call("flood"), *children, Call("crash")])
    scenario.profile("writer", writing)
    async with scenario.scope() as agents:
        review, note = await agents.start("reviewer", TASK), await agents.start("writer", TASK)
        with pytest.raises(SubagentFailed, match=r"status 3.*Out of memory with \*\*\*") as failure:
            await review.wait()
        writing.release()
        assert (await note.wait()).output == "A note."
    assert KEY not in str(failure.value)
    assert len(str(failure.value)) < 3000


async def test_an_agent_that_hangs_is_killed_at_the_deadline(scenario, server, clock):
    hung = server.script("hung", Hold())
    scenario.profile("reviewer", Call("hang"), timeout=100)
    async with scenario.scope(cleanup_timeout=30) as agents:
        job = await agents.start("reviewer", TASK)
        await hung.received(1)
        clock.jump(100)
        with pytest.raises(SubagentTimeout, match=r"(?s)deadline.*Deadlocked\."):
            await job.wait()
    assert scenario.events.messages(job) == []


@pytest.mark.parametrize("traits", ["mute"])
async def test_an_agent_that_is_never_ready_fails_with_its_stderr(scenario, server, clock):
    starting = server.script("mute", Hold())
    scenario.profile("reviewer")
    async with scenario.running("reviewer") as job:
        await starting.received(1)
        await trio.testing.wait_all_tasks_blocked()
        clock.jump(60)
        with pytest.raises(SubagentFailed, match=r"within 60 s.*Waiting for a browser"):
            await job.wait()


async def test_a_program_that_is_no_agent_fails_with_its_output():
    adapter = ACPAdapter(sys.executable, args=["-S", "-c", "print('Usage: agent --acp')"])
    with pytest.raises(SubagentFailed, match=r"without answering initialize.*Usage: agent --acp"):
        await adapter.invoke(TASK)


async def test_a_missing_program_is_found_out_before_the_start():
    with pytest.raises(ProfileError, match="put its arguments in args"):
        await ACPAdapter("no-such-agent --acp").invoke(TASK)
