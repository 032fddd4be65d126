import pytest

from tests.conformance.stage import DELIVERED, TASK, Tools, order
from tests.model_server import Hold

pytestmark = pytest.mark.needs("live_input")

EVIDENCE = "One disk was swapped."
REDIRECT = "Look at the restores instead."


@pytest.mark.needs("tools")
async def test_input_waits_for_the_running_tool_and_enters_the_next_request(stage, backend):
    tools = Tools()
    script = stage.cast("reviewer", backend.call("scan"), "Fine.", tools=tools.all)
    async with stage.running("reviewer") as job:
        await tools.scanning.wait()
        assert (await job.send(EVIDENCE)).status == "queued"
        await job.send("And the changelog.")
        assert stage.events.inputs(job) == [DELIVERED, ["admitted"], ["admitted"]]
        tools.may_finish.set()
        await job.wait()
    story = [TASK, "scan is clean", EVIDENCE, "And the changelog."]
    assert order(script.requests[1], *story) == story
    assert stage.events.inputs(job) == [DELIVERED] * 3


async def test_input_during_the_final_request_gets_one_more(stage):
    final = Hold("A draft.")
    script = stage.cast("reviewer", final, "The whole review.")
    longest = "Begin " + "x" * (32 * 1024 - 10) + " end"
    async with stage.running("reviewer") as job:
        await final.reached()
        assert (await job.send(longest)).status == "queued"
        final.release()
        assert (await job.wait()).output == "The whole review."
        assert (await job.send(EVIDENCE)).reason == "task_finished"
    assert order(script.requests[1], "A draft.", longest) == ["A draft.", longest]


@pytest.mark.needs("structured_results")
async def test_input_during_the_final_request_holds_back_a_structured_result(stage, backend):
    final = Hold(backend.result(1))
    script = stage.cast("reviewer", final, backend.result(2))
    async with stage.running("reviewer", output_type=int) as job:
        await final.reached()
        await job.send(EVIDENCE)
        final.release()
        assert (await job.wait()).output == 2
    assert order(script.requests[1], EVIDENCE) == [EVIDENCE]


async def test_input_that_races_the_finish_arrives_exactly_once_or_is_refused(stage):
    final = Hold("A draft.")
    script = stage.cast("reviewer", final, lambda request: "The whole review.")
    accepted = []
    async with stage.running("reviewer") as job:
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
    assert stage.events.inputs(job) == [DELIVERED] * (1 + len(accepted))


async def test_an_interrupt_abandons_the_request_and_spares_a_sibling(stage):
    stale, writing = Hold("Stale."), Hold("A note.")
    script = stage.cast("reviewer", stale, "The restores work.")
    writer = stage.cast("writer", writing)
    async with stage.scope() as agents:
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
    assert stage.events.states(job) == ["started", "completed"]
    assert stage.events.inputs(job) == [DELIVERED] * 3


async def test_an_interrupt_before_the_first_request_keeps_the_task(stage):
    only_slot = Hold()
    stage.cast("writer", only_slot)
    script = stage.cast("reviewer", "Fine.")
    async with stage.scope(max_concurrent_requests=1) as agents:
        ahead = await agents.start("writer", "Write a note.")
        await only_slot.reached()
        job = await agents.start("reviewer", TASK)
        await job.send(REDIRECT, interrupt=True)
        assert stage.events.inputs(job) == [["admitted"], ["admitted"]]
        only_slot.release()
        await ahead.wait()
        await job.wait()
    [request] = script.requests
    assert order(request, TASK, REDIRECT) == [TASK, REDIRECT]


@pytest.mark.needs("tools")
async def test_an_interrupted_batch_keeps_what_finished_and_admits_what_did_not(stage, backend):
    tools, again = Tools(), Hold()
    batch = [backend.call("read", path="a.py"), backend.call("scan")]
    script = stage.cast("reviewer", batch, again, "Fine.", tools=tools.all)
    async with stage.running("reviewer") as job:
        await stage.events.tool_completed("read")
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
async def test_an_interrupt_stops_the_children_of_the_old_attempt(stage, backend):
    working = Hold()
    child = stage.cast("researcher", working)
    ask = backend.call("delegate_task", subagent="researcher", task="Find evidence.")
    stage.cast("lead", ask, "Never mind the evidence.", subagents=["researcher"])
    async with stage.running("lead") as job:
        await working.reached()
        await job.send(REDIRECT, interrupt=True)
        await working.abandoned()
        assert (await job.wait()).output == "Never mind the evidence."
    assert len(child.requests) == 1
