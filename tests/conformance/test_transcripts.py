"""However a run ends, its conversation can be read, moved and gone on with."""

import pytest

from kedi_actors import (
    BudgetExceeded,
    SubagentCancelled,
    SubagentTimeout,
    SubagentUsageLimits,
    Transcript,
)
from kedi_adapters import DirectAdapter
from tests.conformance.backend import MESSAGES, RESPONSES
from tests.conformance.fixtures import TASK, Scenario, Tools, order
from tests.model_server import Call, Hold, Reply

with_tools = pytest.mark.needs("tools")


def outcomes(transcript):
    return {result.tool_name: result.status for result in transcript.results}


async def test_a_saved_transcript_begins_a_conversation_of_its_own(scenario):
    script = scenario.profile("reviewer", "It lacks auth.", "Add a token check.")
    async with scenario.scope() as agents:
        first = await agents.start("reviewer", TASK)
        transcript = (await first.wait()).transcript
        history = Transcript.from_json(transcript.to_json())
        fork = await agents.start("reviewer", "Propose a fix.", history=history)
        forked = (await fork.wait()).transcript
    assert (transcript[0].text, transcript.last_answer) == (TASK, "It lacks auth.")
    assert first.transcript == transcript == forked[: len(transcript)]
    assert (forked.last_answer, fork.usage.requests) == ("Add a token check.", 1)
    story = [TASK, "It lacks auth.", "Propose a fix."]
    assert order(script.requests[1], *story) == story


async def test_a_conversation_moves_here_from_another_adapter_and_provider(scenario, backend):
    model = RESPONSES if backend.model == MESSAGES else MESSAGES
    elsewhere = Scenario(scenario.server, DirectAdapter(model))
    steps = [
        Reply(Call("read", path="a.py"), reasoning="Look."),
        Reply("No auth.", reasoning="Hm."),
    ]
    elsewhere.profile("auditor", *steps, tools=Tools().all)
    history = Transcript.from_json((await elsewhere.run("auditor")).transcript.to_json())
    script = scenario.profile("reviewer", "Add a token check.")
    async with scenario.scope() as agents:
        await (await agents.start("reviewer", "Propose a fix.", history=history)).wait()
    story = [TASK, "text of a.py", "No auth.", "Propose a fix."]
    assert order(script.requests[0], *story) == story


@with_tools
async def test_a_run_cancelled_in_mid_batch_resumes_with_what_had_finished(scenario, backend):
    tools = Tools()
    batch = [backend.call("read", path="a.py"), backend.call("scan")]
    script = scenario.profile("reviewer", batch, "Fine.", tools=tools.all)
    async with scenario.running("reviewer") as job:
        await scenario.events.tool_completed("read")
        await tools.scanning.wait()
        assert (job.usage.requests, job.usage.tool_calls) == (1, 2)
        await job.cancel()
        with pytest.raises(SubagentCancelled) as failure:
            await job.wait()
        assert outcomes(failure.value.transcript) == {"read": "completed", "scan": "cut_off"}
        assert failure.value.transcript == job.transcript
        assert (await (await job.resume("Skip the scan.")).wait()).output == "Fine."
    story = [TASK, "text of a.py", "effects unknown", "Skip the scan."]
    assert order(script.requests[1], *story) == story
    assert sorted(tools.log) == ["read a.py", "scan began", "scan ended"]


@pytest.mark.needs("tools", "structured_results")
async def test_a_run_that_reached_its_limit_resumes_with_its_result_type(scenario, backend):
    tools, limits = Tools(), SubagentUsageLimits(request_limit=1)
    steps = [backend.call("read", path="a.py"), backend.result(7)]
    script = scenario.profile("reviewer", *steps, tools=tools.all, limits=limits)
    async with scenario.running("reviewer", output_type=int) as job:
        with pytest.raises(BudgetExceeded) as failure:
            await job.wait()
        assert outcomes(failure.value.transcript) == {"read": "completed"}
        assert (await (await job.resume()).wait()).output == 7
    assert order(script.requests[1], TASK, "text of a.py") == [TASK, "text of a.py"]
    assert tools.log == ["read a.py"]


@with_tools
async def test_a_run_that_passed_its_deadline_resumes_with_a_new_one(scenario, backend, clock):
    tools, thinking = Tools(), Hold()
    steps = [backend.call("read", path="a.py"), thinking, "Fine."]
    script = scenario.profile("reviewer", *steps, tools=tools.all, timeout=100)
    async with scenario.running("reviewer") as job:
        await thinking.reached()
        clock.jump(100)
        with pytest.raises(SubagentTimeout):
            await job.wait()
        assert (await (await job.resume()).wait()).output == "Fine."
    assert order(script.requests[2], TASK, "text of a.py") == [TASK, "text of a.py"]
    assert tools.log == ["read a.py"]


@with_tools
async def test_a_follow_up_sees_what_a_stopped_later_turn_had_finished(scenario, backend):
    thinking = Hold()
    steps = ["It lacks auth.", backend.call("read", path="a.py"), thinking, "Fine."]
    script = scenario.profile("reviewer", *steps, tools=Tools().all)
    async with scenario.scope(fail_closed=False) as agents:
        job = await agents.start("reviewer", TASK)
        await job.wait()
        stopped = await job.follow_up("Read the code.")
        await thinking.reached()
        await stopped.cancel()
        await (await job.follow_up("Sum up.")).wait()
    story = [TASK, "It lacks auth.", "Read the code.", "text of a.py", "Sum up."]
    assert order(script.requests[3], *story) == story
