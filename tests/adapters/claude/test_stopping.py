import tempfile

import pytest
import trio
import trio.testing

from kedi_actors import SubagentFailed, tool
from kedi_adapters.claude import harness, launch
from tests.adapters.claude.processes import claude_in, working_in
from tests.adapters.harnesses.fixtures import appeared, names
from tests.conformance.fixtures import TASK
from tests.model_server import Call, Hold

REDIRECT = "Look at the restores instead."
STUBBORN = "trap '' TERM; setsid sleep 600 & echo > started; sleep 600"


async def test_cancel_leaves_no_command_process_or_file(scenario, project, monkeypatch):
    with tempfile.TemporaryDirectory() as scratch:
        monkeypatch.setattr(tempfile, "tempdir", scratch)
        script = scenario.profile(
            "coder", Call("Bash", command=STUBBORN), cwd=project, approval="allow"
        )
        async with scenario.scope(fail_closed=False) as agents:
            job = await agents.start("coder", TASK)
            await appeared(project / "started")
            assert "bash" in [process.name() for process in working_in(project)]
            await job.cancel()
            assert (job.status, working_in(project)) == ("cancelled", [])
        assert not list(await trio.Path(scratch).iterdir())
    assert names(project) == ["app.py", "started"]
    assert len(script.requests) == 1


async def test_a_call_that_was_awaiting_approval_never_started(scenario, project):
    asked = trio.Event()

    async def handler(request):
        asked.set()
        await trio.sleep_forever()

    call = Call("Bash", command="touch new.txt")
    script = scenario.profile("coder", call, "Fine.", cwd=project, approval=handler)
    async with scenario.running("coder") as job:
        await asked.wait()
        await job.send(REDIRECT, interrupt=True)
        await job.wait()
    assert "never started" in script.requests[1].results[0].text
    assert names(project) == ["app.py"]


async def test_a_crash_fails_its_own_task_and_no_other(scenario, project):
    thinking, writing = Hold(), Hold("A note.")
    scenario.profile("coder", thinking, cwd=project)
    scenario.profile("writer", writing)
    async with scenario.scope() as agents:
        job, sibling = await agents.start("coder", TASK), await agents.start("writer", TASK)
        await thinking.reached()
        claude_in(project).kill()
        with pytest.raises(SubagentFailed, match="Claude Code ended unexpectedly"):
            await job.wait()
        await thinking.abandoned()
        writing.release()
        assert (await sibling.wait()).output == "A note."


async def test_a_failed_start_is_reported_with_the_end_of_stderr(scenario, monkeypatch):
    prepare = launch.Launch.prepare
    monkeypatch.setattr(launch.Launch, "prepare", lambda *args: [*prepare(*args), "--nonsense"])
    scenario.profile("coder")
    with pytest.raises(SubagentFailed, match="unknown option '--nonsense'"):
        await scenario.run("coder")


async def test_a_hang_fails_the_task_but_a_slow_tool_does_not(scenario, project, clock):
    @tool(risk="read_only")
    async def slow() -> str:
        clock.jump(2 * harness.PATIENCE_SECONDS)
        await trio.testing.wait_all_tasks_blocked()
        return "at last"

    thinking = Hold(["Once more.", Call("slow")])
    scenario.profile("coder", Call("slow"), thinking, tools=[slow], cwd=project)
    async with scenario.running("coder") as job:
        await thinking.reached()
        claude_in(project).suspend()
        thinking.release()
        while not scenario.events.messages(job):  # noqa: ASYNC110
            await trio.sleep(0.01)
        await trio.testing.wait_all_tasks_blocked()  # Or the wait might begin after the jump.
        clock.jump(2 * harness.PATIENCE_SECONDS)
        with pytest.raises(SubagentFailed, match="stopped responding"):
            await job.wait()
    assert not working_in(project)
