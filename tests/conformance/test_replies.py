"""Only a whole answer is published, whatever a provider sends."""

import pytest

from kedi_actors import SubagentFailed
from tests.conformance.fixtures import TASK, Tools, order
from tests.model_server import Call, Reply, Status

wire = pytest.mark.wire


async def test_an_empty_answer_is_asked_for_again(scenario):
    scenario.profile("reviewer", "", "Fine.")
    assert (await scenario.run("reviewer")).output == "Fine."


@wire
async def test_a_second_reply_with_no_answer_fails_the_run(scenario):
    script = scenario.profile("reviewer", Reply(reasoning="Hm."), " \n")
    with pytest.raises(SubagentFailed, match="empty"):
        await scenario.run("reviewer")
    assert len(script.requests) == 2


@wire
@pytest.mark.parametrize("ending", ["nothing", "error"])
async def test_a_reply_that_breaks_off_after_http_200_is_retried(scenario, ending, short_pauses):
    script = scenario.profile("reviewer", Reply("The answer is", ending=ending), "Fine.")
    result = await scenario.run("reviewer")
    assert (result.output, result.usage.requests) == ("Fine.", 2)
    assert script.requests[1].items == script.requests[0].items


@wire
async def test_a_reply_cut_by_the_output_limit_is_no_answer(scenario):
    scenario.profile("reviewer", Reply("The answer is", ending="length"))
    with pytest.raises(SubagentFailed, match="output limit"):
        await scenario.run("reviewer")


@wire
async def test_a_refusal_fails_the_run_with_the_models_reason(scenario):
    scenario.profile("reviewer", Reply("That is private.", ending="refusal"))
    with pytest.raises(SubagentFailed, match=r"refused.*That is private\."):
        await scenario.run("reviewer")


@wire("messages")
async def test_a_paused_turn_is_continued(scenario):
    script = scenario.profile("reviewer", Reply("Searching.", ending="pause"), "Fine.")
    assert (await scenario.run("reviewer")).output == "Fine."
    assert order(script.requests[1], TASK, "Searching.") == [TASK, "Searching."]


@wire("chat")
@pytest.mark.parametrize(
    "report",
    [
        Reply(ending="malformed"),
        Status(400, message="Failed to call a function.", error_code="tool_use_failed"),
    ],
    ids=["gemini", "groq"],
)
async def test_a_call_that_the_provider_reports_as_malformed_is_asked_for_again(scenario, report):
    script = scenario.profile(
        "reviewer", report, Call("read", path="a"), "Fine.", tools=Tools().all
    )
    result = await scenario.run("reviewer")
    assert (result.output, result.usage.requests) == ("Fine.", 3)
    assert "malformed" in script.requests[1].items[-1].text


@wire
async def test_a_providers_advice_on_retrying_is_followed(scenario, short_pauses):
    script = scenario.profile(
        "reviewer",
        Status(409),
        Status(400, headers={"x-should-retry": "true"}),
        Status(429, retry_after=3600, headers={"retry-after-ms": "1.5"}),
        Status(429, retry_after="Wed, 21 Oct 2015 07:28:00 GMT"),
        "Fine.",
        Status(503, message="Gone for good.", headers={"x-should-retry": "false"}),
    )
    assert (await scenario.run("reviewer")).usage.requests == 5
    with pytest.raises(SubagentFailed, match="Gone for good"):
        await scenario.run("reviewer")
    assert len(script.requests) == 6
