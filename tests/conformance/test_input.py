import pytest

from tests.conformance.fixtures import DELIVERED, TASK, Tools, order
from tests.model_server import Hold

pytestmark = pytest.mark.needs("live_input")

EVIDENCE = "One disk was swapped."
REDIRECT = "Look at the restores instead."


@pytest.mark.needs("tools")
async def test_input_waits_for_the_running_tool_and_enters_the_next_request(scenario, backend):
    tools = Tools()
    script = scenario.profile("reviewer", backend.call("scan"), "Fine.", tools=tools.all)
    async with scenario.running("reviewer") as job:
        await tools.scanning.wait()
        assert (await job.send(EVIDENCE)).status == "queued"
        await job.send("And the changelog.")
        assert scenario.events.inputs(job) == [DELIVERED, ["admitted"], ["admitted"]]
        tools.may_finish.set()
        await job.wait()
    story = [TASK, "scan is clean", EVIDENCE, "And the changelog."]
    assert order(script.requests[1], *story) == story
    assert scenario.events.inputs(job) == [DELIVERED] * 3


async def test_input_during_the_final_request_gets_one_more(scenario):
    final = Hold("A draft.")
    script = scenario.profile("reviewer", final, "The whole review.")
    longest = "Begin " + "x" * (32 * 1024 - 10) + " end"
    async with scenario.running("reviewer") as job:
        await final.reached()
        assert (await job.send(longest)).status == "queued"
        final.release()
        assert (await job.wait()).output == "The whole review."
        assert (await job.send(EVIDENCE)).reason == "task_finished"
    assert order(script.requests[1], "A draft.", longest) == ["A draft.", longest]


@pytest.mark.needs("structured_results")
async def test_input_during_the_final_request_holds_back_a_structured_result(scenario, backend):
    final = Hold(backend.result(1))
    script = scenario.profile("reviewer", final, backend.result(2))
    async with scenario.running("reviewer", output_type=int) as job:
        await final.reached()
        await job.send(EVIDENCE)
        final.release()
        assert (await job.wait()).output == 2
    assert order(script.requests[1], EVIDENCE) == [EVIDENCE]


async def test_input_that_races_the_finish_arrives_exactly_once_or_is_refused(scenario):
    final = Hold("A draft.")
    script = scenario.profile("reviewer", final, lambda request: "The whole review.")
    accepted = []
    async with scenario.running("reviewer") as job:
        await final.reached()
        final.release()
        for note in (f"Note {number}." for number in range(20)):
            receipt = await job.send(note)
            if receipt.reason == "task_finished":
                break
            assert receipt.status == "queued"
            accepted.append(note)
        await job.wait()
    assert order(script.requests[-1], TASK, *accepted) == [TASK, *accepted]
    assert scenario.events.inputs(job) == [DELIVERED] * (1 + len(accepted))


async def test_an_interrupt_abandons_the_request_and_spares_a_sibling(scenario):
    stale, writing = Hold("Stale."), Hold("A note.")
    script = scenario.profile("reviewer", stale, "The restores work.")
    writer = scenario.profile("writer", writing)
    async with scenario.scope() as agents:
        job, sibling = await agents.start("reviewer", TASK), await agents.start("writer", TASK)
        await stale.reached()
        await writing.reached()
        await job.send(EVIDENCE)
        receipt = await job.send(REDIRECT, interrupt=True)
        assert (receipt.status, receipt.revision) == ("interrupt_requested", 1)
        await stale.abandoned()
        result = await job.wait()
        writing.release()
        assert (await sibling.wait()).output == "A note."
    assert (result.output, result.usage.requests) == ("The restores work.", 2)
    assert order(script.requests[1], TASK, EVIDENCE, REDIRECT) == [TASK, EVIDENCE, REDIRECT]
    assert len(writer.requests) == 1
    assert scenario.events.states(job) == ["started", "completed"]
    assert scenario.events.inputs(job) == [DELIVERED] * 3


async def test_an_interrupt_before_the_first_request_keeps_the_task(scenario):
    only_slot = Hold()
    scenario.profile("writer", only_slot)
    script = scenario.profile("reviewer", "Fine.")
    async with scenario.scope(max_concurrent_requests=1) as agents:
        ahead = await agents.start("writer", "Write a note.")
        await only_slot.reached()
        job = await agents.start("reviewer", TASK)
        await job.send(REDIRECT, interrupt=True)
        assert scenario.events.inputs(job) == [["admitted"], ["admitted"]]
        only_slot.release()
        await ahead.wait()
        await job.wait()
    [request] = script.requests
    assert order(request, TASK, REDIRECT) == [TASK, REDIRECT]


@pytest.mark.needs("tools")
async def test_an_interrupted_batch_keeps_what_finished_and_admits_what_did_not(scenario, backend):
    tools, again = Tools(), Hold()
    batch = [backend.call("read", path="a.py"), backend.call("scan")]
    script = scenario.profile("reviewer", batch, again, "Fine.", tools=tools.all)
    async with scenario.running("reviewer") as job:
        await scenario.events.tool_completed("read")
        await tools.scanning.wait()
        await job.send(REDIRECT, interrupt=True)
        await again.reached()
        assert "scan ended" in tools.log
        await job.send("And be brief.", interrupt=True)
        await job.wait()
    story = [TASK, "text of a.py", "effects unknown", REDIRECT, "And be brief."]
    assert order(script.requests[1], *story) == story[:-1]
    assert order(script.requests[2], *story) == story
    assert sorted(tools.log) == ["read a.py", "scan began", "scan ended"]


@pytest.mark.needs("subagents")
async def test_an_interrupt_stops_the_children_of_the_old_attempt(scenario, backend):
    working = Hold()
    child = scenario.profile("researcher", working)
    ask = backend.call("delegate_task", subagent="researcher", task="Find evidence.")
    scenario.profile("lead", ask, "Never mind the evidence.", subagents=["researcher"])
    async with scenario.running("lead") as job:
        await working.reached()
        await job.send(REDIRECT, interrupt=True)
        await working.abandoned()
        assert (await job.wait()).output == "Never mind the evidence."
    assert len(child.requests) == 1
