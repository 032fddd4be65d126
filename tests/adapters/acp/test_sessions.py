import json

import pytest

from kedi_actors import SubagentFailed
from tests.adapters.acp.launch import lines
from tests.conformance.fixtures import TASK, order
from tests.model_server import Call, Hold, Reply


async def test_messages_come_whole_and_thoughts_never(scenario):
    looking = Hold([Call("say", text=t, id=i) for t, i in ["Aa", "Ba", "Cb"]])
    first = Reply("I'll read it.", Call("use", kind="read"), reasoning="A private thought.")
    scenario.profile("reviewer", first, looking, Reply(" is fine.", reasoning="Another."))
    async with scenario.running("reviewer") as job:
        await looking.reached()
        assert scenario.events.messages(job) == [("commentary", "I'll read it.")]
        for interrupt in (False, True):
            assert (await job.send("More.", interrupt=interrupt)).reason == "unsupported"
        looking.release()
        await job.wait()
    assert scenario.events.messages(job)[1:] == [("commentary", "AB"), ("final", "C is fine.")]


async def test_an_answer_is_not_lost_to_a_last_tool_call(scenario):
    scenario.profile("reviewer", Reply("It lacks auth.", Call("use", kind="think")), "")
    assert (await scenario.run("reviewer")).output == "It lacks auth."


@pytest.mark.parametrize(
    ("traits", "lost", "methods"),
    [
        ("load", False, ["new", "load"]),
        ("", False, ["new", "new"]),
        ("load resume system", True, ["new", "resume", "new"]),
    ],
)
async def test_a_conversation_goes_on_after_a_restart_natively_or_from_a_recap(
    scenario, tmp_path, lost, methods
):
    script = scenario.profile("reviewer", "It lacks auth.", "Add a check.")
    stored = {"subagent_state_path": tmp_path / "state"}
    async with scenario.scope(**stored) as agents:
        first = await (await agents.start("reviewer", TASK)).wait()
    if lost:
        next(tmp_path.glob("*.json")).unlink()
    async with scenario.scope(**stored) as agents:
        job = await (await agents.restore(first.run_id)).follow_up("Propose a fix.")
        await job.wait()
    story = [TASK, "It lacks auth.", "Propose a fix."]
    assert order(script.requests[1], *story) == story
    assert script.requests[1].system.count("You are the reviewer.") == 1
    assert scenario.events.messages(job) == [("final", "Add a check.")]
    assert lines(tmp_path, "log") == methods


@pytest.mark.parametrize("traits", ["system"])
async def test_instructions_are_a_system_prompt_where_it_can_be_and_a_task_is_no_command(scenario):
    script = scenario.profile("reviewer", "Fine.")
    async with scenario.scope() as agents:
        await (await agents.start("reviewer", "/logout is broken.")).wait()
    assert script.requests[0].system == "You are the reviewer."
    assert script.requests[0].user_texts == ["Task: /logout is broken."]


async def test_a_repair_goes_to_the_same_process(scenario, tmp_path):
    script = scenario.profile(
        "reviewer", "Seven.", json.dumps({"task_summary": "", "final_result": 7})
    )
    result = await scenario.run("reviewer", output_type=int)
    assert (result.output, result.usage.requests, len(lines(tmp_path, "pids"))) == (7, 2, 1)
    assert '"integer"' in script.requests[0].text


async def test_a_prompt_that_is_cut_short_is_not_an_answer(scenario):
    scenario.profile("reviewer", Reply("Half a sen", Call("stop", reason="max_tokens")))
    async with scenario.running("reviewer") as job:
        with pytest.raises(SubagentFailed, match="max_tokens"):
            await job.wait()
    assert scenario.events.messages(job) == []


@pytest.mark.parametrize(("traits", "problem"), [("v2", "version 2"), ("locked", "signed in")])
async def test_an_agent_that_cannot_begin_says_why(scenario, problem):
    scenario.profile("reviewer")
    with pytest.raises(SubagentFailed, match=problem):
        await scenario.run("reviewer")
