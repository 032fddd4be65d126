import pytest

from kedi_actors import KediRuntime, Profile, SubagentCancelled
from tests.adapters.acp.launch import lines
from tests.conformance.fixtures import TASK, order
from tests.database.workers import die
from tests.model_server import Call, Hold


def outcomes(transcript):
    return [(result.tool_name, result.status, result.text) for result in transcript.results]


async def test_every_announced_call_is_recorded_once_and_only_those_that_ask_count(
    scenario, tmp_path
):
    unasked = [Call("run", command=f"make {n}", output=f"Made {n}.") for n in range(20)]
    asked = [Call("use", kind="read"), Call("use", kind="edit"), Call("use", offers=[])]
    scenario.profile("reviewer", ["Building.", *unasked, *asked], "Done.")
    result = await scenario.run("reviewer")
    *made, read, edit, other = outcomes(result.transcript)
    assert made == [("execute", "completed", f"Made {n}.") for n in range(20)]
    assert (read[:2], edit[:2]) == (("read", "completed"), ("edit", "failed"))
    assert other == ("other", "failed", "Denied: It offered no way to allow just this call.")
    assert 'model: Building.\ncall: execute {"title": "make 0"' in str(result.transcript)
    assert result.usage.tool_calls == 2


async def test_the_output_of_a_call_holds_no_secret_of_the_agents(scenario):
    scenario.profile("reviewer", Call("run", command="env", output="Has {AGENT_KEY}"), "Done.")
    result = await scenario.run("reviewer")
    assert outcomes(result.transcript) == [("execute", "completed", "Has ***")]


@pytest.mark.parametrize("traits", ["resume", ""])
async def test_a_resumed_run_is_told_what_the_stopped_one_did(scenario, tmp_path, traits):
    calls = [Call("run", command="pay", output="Paid 5."), Call("run", command="mail")]
    working = Hold()
    script = scenario.profile("reviewer", "Hello.", calls, working, "Done.")
    async with scenario.running("reviewer") as first:
        await first.wait()
        job = await first.follow_up("Refund it.")
        await working.reached()
        await job.cancel()
        with pytest.raises(SubagentCancelled) as stopped:
            await job.wait()
        assert (await (await job.resume("Hurry.")).wait()).output == "Done."
    assert [result.status for result in stopped.value.transcript.results] == [
        "completed",
        "cut_off",
    ]
    story = [TASK, "Refund it.", "Paid 5.", "effects unknown", "stopped early", "Hurry."]
    assert order(script.requests[-1], *story)[-len(story) :] == story
    assert lines(tmp_path, "log")[-1] == (traits or "new")


@pytest.mark.parametrize("traits", ["resume"])
async def test_a_call_that_was_running_when_our_process_died_has_unknown_effects(
    scenario, server, tmp_path
):
    # The agent waits for the answer to its last call, so by then the others have been heard.
    calls = [Call("run", command="pay", output="Paid 5."), Call("run", command="mail")]
    calls += [Call("overflow"), Call("borrow")]
    script = server.script("You review.", calls, working := Hold(), "Done.")
    profile = Profile("reviewer", adapter=scenario.adapter, instructions="You review.")
    store = f"sqlite:///{tmp_path}/agents.db"
    async with (first := KediRuntime([profile], store=store)).subagents(
        fail_closed=False
    ) as agents:
        job = await agents.start("reviewer", TASK)
        await working.reached()
        await die(first)
    async with KediRuntime([profile], store=store).subagents() as agents:
        result = await (await (await agents.restore(job.run_id)).resume()).wait()
    statuses = [each.status for each in result.transcript.results]
    assert statuses == ["completed", "cut_off", "cut_off"]
    story = [TASK, "Paid 5.", "mail", "effects unknown", "effects unknown"]
    assert order(script.requests[-1], *story) == story
    assert "resume" in lines(tmp_path, "log")
