import pytest
import trio

from kedi_actors import SubagentCancelled, SubagentFailed, SubagentUsageLimits, UnobservedWork
from tests.api.profiles import agent, delegate, forever, on_run, team

BACKGROUND = delegate("worker", background=True)


@pytest.mark.parametrize("step", ["Done.", OSError("no route"), forever])
@pytest.mark.parametrize("cancel", [False, True])
async def test_a_scope_fails_if_it_only_looked_at_or_cancelled_a_task(step, cancel, autojump_clock):
    runtime, _ = team(agent("worker", step))
    with pytest.raises(UnobservedWork, match="fail_closed=False") as caught:
        async with runtime.subagents("lead") as agents:
            job = await agents.start("worker", "Go.")
            await trio.sleep(1)
            if cancel:
                await job.cancel()
            assert job.status != "pending"
    assert job.run_id in str(caught.value)
    assert runtime.statistics().tasks == ()


async def test_a_wait_that_was_given_up_is_not_an_observation(autojump_clock):
    runtime, _ = team(agent("worker", forever))
    with pytest.raises(UnobservedWork):
        async with runtime.subagents("lead") as agents:
            job = await agents.start("worker", "Go.")
            with trio.move_on_after(1):
                await job.wait()


async def test_an_error_from_wait_is_an_observation(autojump_clock):
    runtime, _ = team(agent("broken", OSError("no route")), agent("worker", forever))
    async with runtime.subagents("lead") as agents:
        broken, worker = await agents.start("broken", "Go."), await agents.start("worker", "Go.")
        await worker.cancel()
        with pytest.raises(SubagentFailed):
            await broken.wait()
        with pytest.raises(SubagentCancelled):
            await worker.wait()


@pytest.mark.parametrize(("scope", "profile"), [(False, True), (True, False)])
async def test_without_fail_closed_leftovers_are_cancelled_quietly(scope, profile, autojump_clock):
    runtime, _ = team(agent("worker", forever), lead={"fail_closed": profile})
    async with runtime.subagents("lead", fail_closed=scope) as agents:
        job = await agents.start("worker", "Go.")
    assert job.status == "cancelled"


async def test_a_model_that_is_reminded_can_collect_and_finish(autojump_clock):
    worker = agent("worker", "Found it.")
    runtime, lead = team(worker, steps=[BACKGROUND, "Early.", on_run("wait_subagent"), "Done."])
    assert (await runtime.run("lead", "Go.")).output == "Done."
    reminder = lead.requests[2].user_texts[-1]
    assert "wait_subagent" in reminder
    assert worker.model.requests[0].run_id in reminder


@pytest.mark.parametrize(
    "glance",
    [on_run("subagent_status"), on_run("cancel_subagent"), on_run("wait_subagent", timeout=1)],
)
async def test_a_model_is_reminded_once_and_then_fails_with_its_work_cancelled(
    glance, autojump_clock
):
    runtime, lead = team(agent("worker", forever), steps=[BACKGROUND, "Early.", glance, "Early."])
    with pytest.raises(UnobservedWork, match="wait_subagent"):
        await runtime.run("lead", "Go.")
    assert len(lead.requests[-1].user_texts) == 2
    assert runtime.statistics().tasks == ()


async def test_a_model_with_no_request_left_gets_no_reminder(autojump_clock):
    limits = SubagentUsageLimits(request_limit=2)
    runtime, _ = team(agent("worker", forever), steps=[BACKGROUND, "Hm."], lead={"limits": limits})
    with pytest.raises(UnobservedWork):
        await runtime.run("lead", "Go.")


async def test_a_model_without_fail_closed_finishes_and_its_leftovers_stop(autojump_clock):
    worker = agent("worker", forever)
    runtime, _ = team(worker, steps=[BACKGROUND, "Early."], lead={"fail_closed": False})
    assert (await runtime.run("lead", "Go.")).output == "Early."
    assert runtime.statistics().tasks == ()
