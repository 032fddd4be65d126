import pytest

from kedi_actors import SubagentCancelled, SubagentTimeout
from tests.conformance.fixtures import DELIVERED, TASK, UNDELIVERED, Tools
from tests.model_server import Hold


async def test_cancel_abandons_the_request_and_makes_no_other(scenario):
    thinking = Hold()
    script = scenario.profile("reviewer", thinking)
    async with scenario.running("reviewer") as job:
        await thinking.reached()
        assert [await job.cancel(), await job.cancel()] == [True, False]
        await thinking.abandoned()
        with pytest.raises(SubagentCancelled):
            await job.wait()
    assert len(script.requests) == 1
    assert scenario.events.states(job) == ["started", "cancelled"]


@pytest.mark.needs("tools")
async def test_cancel_returns_only_once_the_tool_has_stopped(scenario, backend):
    tools = Tools()
    script = scenario.profile("reviewer", backend.call("scan"), tools=tools.all)
    async with scenario.scope(fail_closed=False) as agents:
        job = await agents.start("reviewer", TASK)
        await tools.scanning.wait()
        await job.cancel()
        assert (job.status, tools.log) == ("cancelled", ["scan began", "scan ended"])
    assert len(script.requests) == 1


@pytest.mark.needs("live_input")
async def test_leaving_the_scope_abandons_the_request_and_reports_unread_input(scenario):
    thinking = Hold()
    scenario.profile("reviewer", thinking)
    async with scenario.scope(fail_closed=False) as agents:
        job = await agents.start("reviewer", TASK)
        await thinking.reached()
        await job.send("One disk was swapped.")
    await thinking.abandoned()
    assert scenario.events.inputs(job) == [DELIVERED, UNDELIVERED]


async def test_the_deadline_abandons_the_request(scenario, clock):
    thinking = Hold()
    scenario.profile("reviewer", thinking, timeout=100)
    async with scenario.running("reviewer") as job:
        await thinking.reached()
        clock.jump(100)
        with pytest.raises(SubagentTimeout):
            await job.wait()
        await thinking.abandoned()
    assert job.status == "timed_out"
