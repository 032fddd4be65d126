import json

import pytest
import trio

from kedi_actors.testing import call, result
from tests.api.profiles import (
    adapter_without,
    after,
    agent,
    delegate,
    echo,
    forever,
    on_run,
    ping,
    reply,
    team,
)

BACKGROUND = delegate("worker", background=True)
BLOCKING = {"delegate_task", "continue_subagent", "list_subagents", "read_subagent_result"}
LIFECYCLE = {"subagent_status", "wait_subagent", "cancel_subagent", "send_subagent_input"}


async def play(worker, *steps, **options):
    """The last request of a lead that takes these steps and then finishes."""
    runtime, lead = team(worker, steps=[*steps, "Done."], **options)
    await runtime.run("lead", "A secret of the lead's.")
    return lead.requests[-1]


async def test_a_parent_is_offered_its_own_children_by_name_and_description():
    tools = (await play(agent("worker", description="Checks facts."))).tools
    assert set(tools) == BLOCKING | LIFECYCLE
    parameters = tools["delegate_task"].parameters["properties"]
    assert list(parameters) == ["subagent", "task", "final_schema", "background"]
    assert parameters["subagent"]["enum"] == ["worker"]
    assert "worker: Checks facts." in tools["delegate_task"].description


async def test_the_tools_for_delegating_take_little_of_each_request():
    tools = (await play(agent("worker"))).tools
    assert len(json.dumps([(t.name, t.description, t.parameters) for t in tools.values()])) < 1900
    assert tools["wait_subagent"].parameters["properties"]["timeout"] == {"type": "number"}


async def test_a_parent_that_cannot_work_in_the_background_is_not_offered_that():
    lead = {"adapter": adapter_without("supports_background")}
    request = await play(agent("worker"), BACKGROUND, lead=lead)
    assert set(request.tools) == BLOCKING
    assert "background" not in request.tools["delegate_task"].parameters["properties"]
    assert "Leave that out" in request.results[0].text


async def test_each_child_starts_afresh_with_nothing_of_its_parents():
    worker = agent("worker", echo, instructions="Check.")
    lead = {"tools": [ping], "instructions": "Lead."}
    request = await play(worker, delegate("worker", "One."), delegate("worker", "Two."), lead=lead)
    seen = worker.model.requests[1]
    assert [message.text for message in seen.messages] == ["Two."]
    assert (seen.instructions, list(seen.tools)) == ("Check.", ["send_parent_message"])
    assert seen.output_schema is None
    assert reply(request) == {
        "run_id": seen.run_id,
        "subagent": "worker",
        "status": "completed",
        "task_summary": "Two.",
        "final_result": None,
    }


async def test_a_parents_schema_shapes_the_result():
    worker = agent("worker", result("seven"), result(7, "Counted."))
    got = reply(await play(worker, delegate("worker", final_schema={"type": "integer"})))
    assert (got["task_summary"], got["final_result"]) == ("Counted.", 7)


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (delegate("lead"), "Choose from: worker"),
        (delegate("worker", " "), "isn't blank"),
        (delegate("worker", final_schema={"type": "strng"}), "final_schema"),
        (delegate("worker", model="bigger"), "model: Extra inputs"),
        (call("wait_subagent", run_id="run_0", timeout=-1), "timeout"),
    ],
)
async def test_a_mistaken_call_is_explained_and_costs_no_start(mistake, complaint):
    request = await play(agent("worker", echo), mistake, delegate("worker"), lead={"max_agents": 1})
    assert [each.is_error for each in request.results] == [True, False]
    assert complaint in request.results[0].text


@pytest.mark.parametrize(
    ("worker", "kind"),
    [
        (agent("worker", OSError("no route")), "SubagentFailed"),
        (agent("worker", forever, timeout=1), "SubagentTimeout"),
        (agent("worker", echo, output_type=int), "InvalidResult"),
        (agent("worker", lambda request: call("ping"), tools=[ping]), "BudgetExceeded"),
    ],
)
async def test_a_childs_failure_is_a_tool_error_for_its_parent(worker, kind, autojump_clock):
    [outcome] = (await play(worker, delegate("worker"))).results
    assert outcome.is_error
    assert outcome.text.startswith(kind)


async def test_a_background_run_is_checked_on_and_collected_as_often_as_wanted(autojump_clock):
    request = await play(
        agent("worker", after(5, "Found it.")),
        BACKGROUND,
        on_run("wait_subagent", timeout=1),
        on_run("subagent_status"),
        on_run("wait_subagent"),
        on_run("wait_subagent", timeout=0),
        on_run("cancel_subagent"),
    )
    handle, early, status, first, again, cancel = (reply(request, n) for n in range(6))
    assert handle["run_id"] == handle["task_id"]
    assert (early["status"], early["input_available"]) == ("running", False)
    assert status["status"] == "running"
    assert first == again
    assert first["task_summary"] == "Found it."
    assert (cancel["status"], cancel["cancelled"]) == ("completed", False)
    assert trio.current_time() == 5


async def test_only_the_first_cancel_counts_and_the_wait_reports_it():
    cancel = on_run("cancel_subagent")
    request = await play(
        agent("w", forever), delegate("w", background=True), cancel, cancel, on_run("wait_subagent")
    )
    assert [reply(request, n)["cancelled"] for n in (1, 2)] == [True, False]
    assert request.results[3].text.startswith("SubagentCancelled")


@pytest.mark.parametrize(
    ("interrupt", "status", "seconds"), [(False, "queued", 5), (True, "interrupt_requested", 1)]
)
async def test_a_parent_steers_its_child(interrupt, status, seconds, autojump_clock):
    request = await play(
        agent("worker", after(5, "Draft."), echo),
        BACKGROUND,
        on_run("wait_subagent", timeout=1),
        on_run("send_subagent_input", message="Only auth.", interrupt=interrupt),
        on_run("wait_subagent"),
    )
    assert reply(request, 2)["status"] == status
    assert reply(request, 3)["task_summary"] == "Only auth."
    assert trio.current_time() == seconds


async def test_a_listing_shows_ones_own_children_and_no_one_elses():
    worker = agent("worker", echo)
    runtime, lead = team(worker, steps=[delegate("worker"), call("list_subagents"), "Done."])
    for _ in range(2):
        await runtime.run("lead", "Go.")
    [listed] = reply(lead.requests[-1])["runs"]
    assert (listed["run_id"], listed["status"]) == (worker.model.requests[1].run_id, "completed")
