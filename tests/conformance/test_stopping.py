import pytest
import trio.testing

from kedi_actors import SubagentCancelled, SubagentTimeout
from tests.conformance.stage import DELIVERED, TASK, UNDELIVERED, Tools
from tests.model_server import Hold


@pytest.fixture
def clock():
    """Runs in real time, for the sake of the sockets, until a test makes it jump."""
    return trio.testing.MockClock(rate=1)


async def test_cancel_abandons_the_request_and_makes_no_other(stage):
    thinking = Hold()
    script = stage.cast("reviewer", thinking)
    async with stage.running("reviewer") as job:
        await thinking.reached()
        assert [await job.cancel(), await job.cancel()] == [True, False]
        await thinking.abandoned()
        with pytest.raises(SubagentCancelled):
            await job.wait()
    assert len(script.requests) == 1
    assert stage.events.states(job) == ["started", "cancelled"]


@pytest.mark.needs("tools")
async def test_cancel_returns_only_once_the_tool_has_stopped(stage, backend):
    tools = Tools()
    script = stage.cast("reviewer", backend.call("scan"), tools=tools.all)
    async with stage.scope(fail_closed=False) as agents:
        job = await agents.start("reviewer", TASK)
        await tools.scanning.wait()
        await job.cancel()
        assert (job.status, tools.log) == ("cancelled", ["scan began", "scan ended"])
    assert len(script.requests) == 1


@pytest.mark.needs("live_input")
async def test_leaving_the_scope_abandons_the_request_and_reports_unread_input(stage):
    thinking = Hold()
    stage.cast("reviewer", thinking)
    async with stage.scope(fail_closed=False) as agents:
        job = await agents.start("reviewer", TASK)
        await thinking.reached()
        await job.send("One disk was swapped.")
    await thinking.abandoned()
    assert stage.events.inputs(job) == [DELIVERED, UNDELIVERED]


async def test_the_deadline_abandons_the_request(stage, clock):
    thinking = Hold()
    stage.cast("reviewer", thinking, timeout=100)
    async with stage.running("reviewer") as job:
        await thinking.reached()
        clock.jump(100)
        with pytest.raises(SubagentTimeout):
            await job.wait()
        await thinking.abandoned()
    assert job.status == "timed_out"
