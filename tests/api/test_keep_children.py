import re

import pytest
import trio

from kedi_actors import CleanupTimeout, Profile, ProfileError, SubagentCancelled, UnobservedWork
from kedi_actors.testing import ScriptedModel, call
from tests.actors.tools import Park, scripted, settle
from tests.api.profiles import after, delegate


def collect(request):
    return call("wait_subagent", run_id=re.search(r"run_\w+", request.user_texts[1])[0])


def tree(*steps, child, cleanup=0, child_cleanup=0):
    boss, park = ScriptedModel([delegate("child"), call("park")], *steps), Park(child_cleanup)
    runtime = scripted(
        Profile("boss", model=boss, subagents=["child"], tools=[Park(cleanup).tool]),
        Profile("child", model=ScriptedModel(child), tools=[park.tool]),
    )
    return runtime, boss, park


async def redirected(agents):
    job = await agents.start("boss", "Go.")
    await settle()
    await job.send("Change course.", interrupt=True, keep_children=True)
    return job


async def test_the_replacement_owns_the_child_that_was_kept(autojump_clock):
    runtime, boss, _ = tree(collect, "Done.", child=after(60, "The findings."))
    async with runtime.subagents() as agents:
        done = await (await redirected(agents)).wait()
    assert "still running" in boss.requests[1].user_texts[1]
    assert "The findings." in boss.requests[2].results[-1].text
    assert done.usage.requests == 4


async def test_the_replacement_must_still_wait_for_it():
    runtime, _, park = tree("Done.", "Really done.", child=call("park"))
    async with runtime.subagents() as agents:
        with pytest.raises(UnobservedWork):
            await (await redirected(agents)).wait()
        assert park.running == 0


async def test_a_cancel_during_that_redirect_stops_the_child_too(autojump_clock):
    runtime, _, park = tree(child=call("park"), cleanup=1, child_cleanup=3)
    async with runtime.subagents() as agents:
        job = await redirected(agents)
        await job.cancel()
        assert (park.running, trio.current_time()) == (0, 3)
        with pytest.raises(SubagentCancelled):
            await job.wait()


async def test_a_redirect_that_fails_leaves_no_child_running(autojump_clock):
    runtime, _, park = tree(child=call("park"), cleanup=60, child_cleanup=3)
    async with runtime.subagents() as agents:
        with pytest.raises(CleanupTimeout):
            await (await redirected(agents)).wait()
        assert (park.running, runtime.statistics().tasks) == (0, ())


async def test_it_needs_an_interrupt():
    async with tree(child="Hi.")[0].subagents(fail_closed=False) as agents:
        with pytest.raises(ProfileError, match="goes with interrupt"):
            await (await agents.start("boss", "Go.")).send("Hello.", keep_children=True)


async def test_kept_children_are_reported_if_the_replacement_never_begins(autojump_clock):
    park = Park()
    leaf = Profile("leaf", model=ScriptedModel(call("park")), tools=[park.tool])
    model = ScriptedModel(call("delegate_task", subagent="leaf", task="Dig."))
    runtime = scripted(Profile("top", model=model, subagents=["leaf"]), leaf)
    async with runtime.subagents(fail_closed=False) as agents:
        job = await agents.start("top", "Go.")
        await settle()
        task = job._run.job.task
        replace = task._new_attempt
        task._new_attempt = lambda: (replace(), task.cancel("the test says so"))
        await job.send("Wait.", interrupt=True, keep_children=True)
        await settle()
    assert '"status": "cancelled"' in str(job.transcript)
