import re

import pytest

from kedi_actors import UnobservedWork
from tests.conformance.fixtures import TASK, Tools
from tests.model_server import Hold, Status

pytestmark = pytest.mark.needs("subagents")
background = pytest.mark.needs("background")


def delegate(backend, **options):
    return backend.call("delegate_task", subagent="researcher", task="Find evidence.", **options)


def child_id(request):
    return re.findall(r"run_\w{12}", request.text)[0]


def wait_for_child(backend):
    return lambda request: backend.call("wait_subagent", run_id=child_id(request))


async def test_a_child_sees_only_its_own_instructions_task_and_tools(scenario, backend):
    child = scenario.profile("researcher", "Three sources agree.")
    parent = scenario.profile(
        "lead", delegate(backend), "It holds.", subagents=["researcher"], tools=Tools().all
    )
    result = await scenario.run("lead")
    assert (result.output, result.usage.requests) == ("It holds.", 3)
    assert "Three sources agree." in parent.requests[1].text
    [request] = child.requests
    assert "Find evidence." in request.text
    assert TASK not in request.text
    assert "You are the lead." not in request.system
    assert not {"read", "scan", "delegate_task"} & set(backend.tools(request))


@pytest.mark.needs("structured_results")
async def test_a_model_may_ask_its_child_for_a_schema(scenario, backend):
    scenario.profile("researcher", backend.result(40961))
    ask = delegate(backend, final_schema={"type": "integer"})
    parent = scenario.profile("lead", ask, "It holds.", subagents=["researcher"])
    await scenario.run("lead")
    assert re.search(r"final_result\W+40961", parent.requests[1].text)


async def test_a_parent_reads_why_its_child_failed_and_what_it_had_finished(scenario, backend):
    steps = [backend.call("read", path="a.py"), lambda request: Status(400, message="Unwelcome.")]
    scenario.profile("researcher", *steps, tools=Tools().all)
    parent = scenario.profile("lead", delegate(backend), "No evidence.", subagents=["researcher"])
    assert (await scenario.run("lead")).output == "No evidence."
    assert "Unwelcome." in parent.requests[1].text
    assert "text of a.py" in parent.requests[1].text


@background
async def test_a_parent_goes_on_while_its_background_child_works(scenario, backend):
    working = Hold("Three sources agree.")
    scenario.profile("researcher", working)
    steps = [delegate(backend, background=True), wait_for_child(backend), "It holds."]
    parent = scenario.profile("lead", *steps, subagents=["researcher"])
    async with scenario.running("lead") as job:
        await working.reached()
        await parent.received(2)
        working.release()
        assert (await job.wait()).output == "It holds."
    assert "Three sources agree." in parent.requests[2].text


@background
async def test_a_parent_that_will_not_wait_is_reminded_once_and_then_fails(scenario, backend):
    working, hasty = Hold(), Hold("All done.")
    scenario.profile("researcher", working)
    steps = [delegate(backend, background=True), hasty, "All done, I said."]
    parent = scenario.profile("lead", *steps, subagents=["researcher"])
    async with scenario.running("lead") as job:
        await working.reached()
        hasty.release()
        with pytest.raises(UnobservedWork):
            await job.wait()
        await working.abandoned()
    assert "wait_subagent" in parent.requests[2].items[-1].text


@pytest.mark.needs("background", "live_input")
async def test_a_childs_message_wakes_its_waiting_parent(scenario, backend):
    working, wait = Hold("Three sources agree."), wait_for_child(backend)
    early = Hold(backend.call("send_parent_message", message="One source is a forgery."))
    scenario.profile("researcher", early, working)
    steps = [delegate(backend, background=True), wait, wait, "It holds."]
    parent = scenario.profile("lead", *steps, subagents=["researcher"])
    async with scenario.running("lead") as job:
        await parent.received(2)
        early.release()
        woken = await parent.received(3)
        working.release()
        await job.wait()
    assert re.search(r"input_available\W+true", woken.text)
    assert woken.text.count("One source is a forgery.") == 1


@pytest.mark.needs("background", "live_input")
async def test_a_replacement_is_told_what_became_of_children_and_messages(scenario, backend):
    working = Hold()
    scenario.profile("researcher", backend.call("read", path="a.py"), working, tools=Tools().all)
    writing = Hold(
        lambda request: backend.call(
            "send_subagent_input", task_id=child_id(request), message="Try the archive."
        )
    )
    steps = [delegate(backend, background=True), writing, wait_for_child(backend), "Never mind."]
    parent = scenario.profile("lead", *steps, subagents=["researcher"])
    async with scenario.running("lead") as job:
        await working.reached()
        writing.release()
        await scenario.events.tool_reached("wait_subagent", "started")
        await job.send("Look at the restores instead.", interrupt=True)
        assert (await job.wait()).output == "Never mind."
    told = parent.requests[3].text
    assert re.search(r"status\W+cancelled.*text of a\.py", told)
    assert re.search(r"Try the archive\W+fate\W+never delivered", told)
    assert "input_available" not in told  # As a wait says of a child that is still running.


async def test_cancelling_a_parent_abandons_its_childs_request(scenario, backend):
    working = Hold()
    scenario.profile("researcher", working)
    scenario.profile("lead", delegate(backend), subagents=["researcher"])
    async with scenario.scope(fail_closed=False) as agents:
        job = await agents.start("lead", TASK)
        await working.reached()
        await job.cancel()
        await working.abandoned()
    assert len(scenario.server.requests) == 2
