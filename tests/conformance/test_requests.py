"""What is sent is what a provider accepts. The server refuses the rest, which fails the test."""

import json
from itertools import pairwise

import pytest

from kedi_actors import tool
from tests.conformance.fixtures import TASK, Tools, order
from tests.model_server import Call, Hold, Reply

pytestmark = pytest.mark.wire

READ = Call("read", path="a.py")
REDIRECT = "Look at the restores instead."


@pytest.mark.parametrize(
    "steps",
    [
        [["", READ], ["\n\n", READ]],
        [Call("functions.read file", path="a.py"), READ],
        [Call.raw("read", '{"path": "a.py"}', id="same")] * 2,
        [Call.raw("read", '["a.py"]'), Call.raw("read", '{"path": '), READ],
    ],
    ids=["blank text", "invented name", "repeated id", "no object"],
)
async def test_a_models_odd_reply_goes_back_in_an_acceptable_form(scenario, steps):
    script = scenario.profile("reviewer", *steps, "Fine.", tools=Tools().all)
    assert (await scenario.run("reviewer")).output == "Fine."
    results = script.requests[-1].results
    assert (len(results), results[-1].text) == (len(steps), "text of a.py")


async def test_text_that_cannot_be_encoded_is_never_sent(scenario):
    @tool(risk="read_only")
    def list_files(folder: str = "") -> str:
        return b"caf\xe9.txt".decode(errors="surrogateescape")

    steps = [["Half an emoji: \ud83d", Call("list_files")], Call("list_files", folder="\ud83d")]
    script = scenario.profile("reviewer", *steps, "Fine.", tools=[list_files])
    assert (await scenario.run("reviewer")).output == "Fine."
    assert script.requests[-1].results[0].text.startswith("caf")


@pytest.mark.wire("chat", "messages", "responses")
async def test_reasoning_that_cannot_be_encoded_is_left_out(scenario):
    first = Reply(READ, reasoning="Half an emoji: \ud83d")
    script = scenario.profile("reviewer", first, "Fine.", tools=Tools().all)
    assert (await scenario.run("reviewer")).output == "Fine."
    assert "\\ud83d" not in json.dumps(script.requests[-1].body)


@pytest.mark.wire("messages", "responses")
async def test_reasoning_goes_back_until_the_tools_change(scenario, backend):
    steps = [Reply(READ, reasoning="Look first."), Reply("Fine.", reasoning="Enough.")]
    script = scenario.profile("reviewer", *steps, backend.result(7), tools=Tools().all)
    async with scenario.running("reviewer") as job:
        await job.wait()
        assert (await (await job.follow_up("How many?", output_type=int)).wait()).output == 7
    sent = ["Look first." in json.dumps(request.body) for request in script.requests]
    assert sent == [False, True, False]


@pytest.mark.needs("live_input")
async def test_each_request_begins_as_the_one_before_it_did(scenario, backend):
    first, later = Hold(), Hold()
    steps = [first, Reply(READ, reasoning="Look."), later, Reply(READ, reasoning="Again."), "Fine."]
    script = scenario.profile("reviewer", *steps, tools=Tools().all)
    async with scenario.running("reviewer") as job:
        for hold in (first, later):
            await hold.reached()
            await job.send(REDIRECT, interrupt=True)
        await job.wait()
    story = [TASK, REDIRECT, "text of a.py", REDIRECT, "text of a.py"]
    assert order(script.requests[-1], *story) == story
    for before, after in pairwise(script.requests):
        assert (after.system, after.body["tools"]) == (before.system, before.body["tools"])
        assert after.text.startswith(before.text)
        if backend.wire == "messages":  # Its cache matches whole blocks, and only on request.
            assert after.items[: len(before.items)] == before.items
            last_block = after.body["messages"][-1]["content"][-1]
            assert "cache_control" in after.body or "cache_control" in last_block


@pytest.mark.wire("chat")
@pytest.mark.needs("live_input")
async def test_a_redirect_reaches_a_model_that_takes_no_input_straight_after_a_result(scenario):
    tools = Tools()
    script = scenario.profile("reviewer", Call("scan"), READ, "Fine.", tools=tools.all)
    script.like_mistral = True
    async with scenario.running("reviewer") as job:
        await tools.scanning.wait()
        await job.send(REDIRECT, interrupt=True)
        assert (await job.wait()).output == "Fine."
    story = [TASK, "effects unknown", REDIRECT, "text of a.py"]
    assert order(script.requests[-1], *story) == story
    assert len(script.requests) == 4  # It's refused only once.


async def test_a_result_is_asked_for_in_words_where_a_call_cannot_be_forced(scenario, backend):
    script = scenario.profile("reviewer", "Seven.", backend.result(7))
    script.refuses_forcing = True
    assert (await scenario.run("reviewer", output_type=int)).output == 7
    *_, asked, repair = script.requests
    assert sum(request.forces_a_call for request in script.requests) <= 1
    if scenario.adapter.uses_result_tool:
        assert "submit_result" in asked.system
        assert "submit_result" in repair.items[-1].text
    else:
        assert "final_result" in asked.system


async def test_no_tool_is_sent_in_strict_mode(scenario, backend):
    script = scenario.profile("reviewer", backend.result(7), tools=Tools().all)
    await scenario.run("reviewer", output_type=int)
    default = backend.wire == "responses"  # There, a tool that doesn't say is strict.
    tools = [each.get("function", each) for each in script.requests[0].body["tools"]]
    assert {bool(each.get("strict", default)) for each in tools} == {False}
