import pytest

from tests.conformance.fixtures import Tools
from tests.model_server import Hold, Reply

pytestmark = pytest.mark.needs("stream_events")


@pytest.mark.needs("tools")
async def test_commentary_comes_before_the_tool_ends_and_reasoning_never(scenario, backend):
    tools = Tools()
    first = Reply("I'll scan it.", backend.call("scan"), reasoning="A private thought.")
    scenario.profile("reviewer", first, Reply("Fine.", reasoning="Another."), tools=tools.all)
    async with scenario.running("reviewer") as job:
        await tools.scanning.wait()
        assert scenario.events.messages(job) == [("commentary", "I'll scan it.")]
        tools.may_finish.set()
        await job.wait()
    assert scenario.events.messages(job) == [("commentary", "I'll scan it."), ("final", "Fine.")]


@pytest.mark.needs("live_input")
async def test_an_answer_that_input_overtook_is_only_commentary(scenario):
    draft = Hold("A draft.")
    scenario.profile("reviewer", draft, "Fine.")
    async with scenario.running("reviewer") as job:
        await draft.reached()
        await job.send("One more thing.")
        draft.release()
        await job.wait()
    assert scenario.events.messages(job) == [("commentary", "A draft."), ("final", "Fine.")]


@pytest.mark.needs("structured_results")
async def test_a_structured_result_is_not_a_message(scenario, backend):
    scenario.profile("reviewer", backend.result(1))
    async with scenario.running("reviewer", output_type=int) as job:
        await job.wait()
    assert scenario.events.messages(job) == []
