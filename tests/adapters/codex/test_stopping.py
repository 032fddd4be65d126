"""What is left of Codex's commands and process after a redirect, a cancel, a crash or a hang."""

from contextlib import suppress

import psutil
import pytest
import trio.testing

from kedi_actors import CleanupTimeout, SubagentFailed
from kedi_adapters.codex import rpc, serving
from tests.adapters.codex.fixtures import (
    SCRIPTING,
    UNKNOWN,
    alive,
    all_ended,
    app_server,
    both_routes,
    command_running,
    shell,
)
from tests.conformance.fixtures import TASK
from tests.model_server import Hold, Status

STUBBORN = "trap '' TERM HUP; setsid sleep 600 & wait"


@both_routes
async def test_a_redirect_ends_the_command_before_the_next_request(scenario, model, cwd):
    again = Hold()
    steps = [shell(model, "echo one"), shell(model, STUBBORN, yield_time_ms=30000), again]
    scenario.profile("coder", *steps, cwd=cwd, approval="allow")
    async with scenario.running("coder") as job:
        command = await command_running("sleep")
        await job.send("Stop that.", interrupt=True)
        request = await again.reached()
        assert not alive(command)
        again.release()
        await job.wait()
    finished, *cut_off = request.results
    assert "one" in finished.text
    assert cut_off[-1].name == "exec_command"
    assert all("redirected: effects unknown" in result.text for result in cut_off)
    assert not list(cwd.iterdir())


@pytest.mark.parametrize("model", [UNKNOWN])
async def test_a_command_that_awaited_approval_is_said_never_to_have_started(scenario, model, cwd):
    asked = trio.Event()

    async def ponder(request):
        asked.set()
        await trio.sleep_forever()

    script = scenario.profile("coder", shell(model, "touch a"), "Fine.", cwd=cwd, approval=ponder)
    async with scenario.running("coder") as job:
        await asked.wait()
        await job.send("Stop that.", interrupt=True)
        await job.wait()
    [result] = script.requests[1].results
    assert result.text == "This call never started, because the task was redirected."
    assert not list(cwd.iterdir())


@pytest.mark.parametrize("ending", ["cancel", "answer", "error", "crash"])
async def test_no_process_or_file_outlives_the_task(scenario, cwd, ending):
    thinking = Hold(Status(400) if ending == "error" else "Done.")
    steps = [shell(SCRIPTING, STUBBORN, yield_time_ms=250), thinking]
    scenario.profile("coder", *steps, cwd=cwd, approval="allow")
    async with scenario.scope(fail_closed=False) as agents:
        job = await agents.start("coder", TASK)
        await thinking.reached()
        await command_running("sleep")
        codex = app_server()
        family, home = [codex, *codex.children(recursive=True)], trio.Path(codex.cwd())
        if ending == "cancel":
            await job.cancel()
        elif ending == "answer":
            thinking.release()
            await job.wait()
        else:
            codex.kill() if ending == "crash" else thinking.release()
            with pytest.raises(SubagentFailed):
                await job.wait()
        if ending == "crash":  # The kernel tells its orphans, and nobody is left to join them.
            await all_ended(family)
        assert not alive(family)
    assert not await home.exists()
    assert not list(cwd.iterdir())
    assert len(scenario.server.requests) == 2


async def test_a_crash_fails_its_own_task_with_the_end_of_stderr(scenario):
    thinking, writing = Hold(), Hold("A note.")
    scenario.profile("coder", shell(UNKNOWN, "true"), thinking)  # Codex logs the denial.
    scenario.profile("writer", writing)
    async with scenario.scope() as agents:
        job = await agents.start("coder", TASK)
        await thinking.reached()
        codex = app_server()
        sibling = await agents.start("writer", TASK)
        await writing.reached()
        codex.kill()
        with pytest.raises(SubagentFailed, match=r"Codex stopped.*status -9.*was denied"):
            await job.wait()
        await thinking.abandoned()
        writing.release()
        assert (await sibling.wait()).output == "A note."


async def test_a_hang_fails_the_task(scenario, clock):
    thinking = Hold()
    scenario.profile("coder", thinking)
    async with scenario.running("coder") as job:
        await thinking.reached()
        (codex := app_server()).suspend()
        clock.jump(serving.PING_SECONDS)
        await trio.testing.wait_all_tasks_blocked()
        clock.jump(rpc.ANSWER_SECONDS)
        with pytest.raises(SubagentFailed, match="Codex didn't answer for 30 s"):
            await job.wait()
    assert not alive([codex])


async def test_an_interrupt_that_is_not_acknowledged_starts_no_replacement(scenario):
    thinking = Hold()
    scenario.profile("coder", thinking)
    async with scenario.scope(cleanup_timeout=0.1) as agents:
        job = await agents.start("coder", TASK)
        await thinking.reached()
        (codex := app_server()).suspend()
        await job.send("Stop that.", interrupt=True)
        with pytest.raises(CleanupTimeout, match="wasn't confirmed"):
            await job.wait()
        with suppress(psutil.NoSuchProcess):  # It's killed after two seconds anyway.
            codex.resume()
    assert not alive([codex])
    assert len(scenario.server.requests) == 1


@both_routes
async def test_a_command_that_was_let_run_on_is_cut_off_by_a_redirect(scenario, model, cwd):
    thinking = Hold()
    steps = [shell(model, "sleep 600", yield_time_ms=250), thinking, "Fine."]
    script = scenario.profile("coder", *steps, cwd=cwd, approval="allow")
    async with scenario.running("coder") as job:
        [running] = (await thinking.reached()).results
        await job.send("Stop that.", interrupt=True)
        await job.wait()
    assert "session" in running.text
    assert "redirected: effects unknown" in script.requests[2].results[-1].text
