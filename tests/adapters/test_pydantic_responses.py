"""What `direct` and `pydantic` make of unusual responses."""

import pytest
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

from kedi_actors import SubagentFailed
from tests.conformance.backend import CHAT, MESSAGES, RESPONSES
from tests.conformance.fixtures import TASK, Scenario, Tools
from tests.model_server import Call, Reply, Text


def submit(value):
    return Call("submit_result", task_summary="Done.", final_result=value)


async def test_the_providers_own_phases_tell_commentary_from_the_answer(server, adapter):
    scenario = Scenario(server, adapter(RESPONSES))
    said = [Text("Hm.", "commentary"), Text("Fine.", "final_answer"), Text("Bye.", "commentary")]
    scenario.profile("reviewer", Reply(*said))
    async with scenario.running("reviewer") as job:
        assert (await job.wait()).output == "Fine."
    expected = [("commentary", "Hm."), ("commentary", "Bye."), ("final", "Fine.")]
    assert scenario.events.messages(job) == expected


async def test_text_blocks_of_one_message_are_one_answer(server, adapter):
    scenario = Scenario(server, adapter(MESSAGES))
    scenario.profile("reviewer", ["It is ", "fine."])
    assert (await scenario.run("reviewer")).output == "It is fine."


@pytest.mark.parametrize("model", [CHAT, MESSAGES])
async def test_broken_json_and_a_repeated_call_id_still_get_a_result_each(server, adapter, model):
    scenario, tools = Scenario(server, adapter(model)), Tools()
    calls = [Call.raw("read", text, id="same") for text in ('{"path": "a"}', '{"path": ')]
    script = scenario.profile("reviewer", calls, "Fine.", tools=tools.all)
    await scenario.run("reviewer")
    good, bad = script.requests[1].results
    assert (good.text, tools.log) == ("text of a", ["read a"])
    assert "JSON" in bad.text


async def test_a_result_given_beside_other_calls_is_not_the_last_word(scenario):
    tools = Tools()
    steps = [[submit(1), Call("read", path="a")], submit(2)]
    script = scenario.profile("reviewer", *steps, tools=tools.all)
    assert (await scenario.run("reviewer", output_type=int)).output == 2
    assert "Call submit_result alone" in script.requests[1].results[0].text
    assert tools.log == ["read a"]


async def test_a_text_run_has_no_result_tool(scenario):
    script = scenario.profile("reviewer", submit(1), "One.")
    assert (await scenario.run("reviewer")).output == "One."
    assert "no tool named" in script.requests[1].results[0].text


@pytest.mark.parametrize(
    ("reason", "message"), [("length", "max_tokens"), ("content_filter", "filter")]
)
async def test_an_answer_that_the_provider_cut_short_is_not_published(adapter, reason, message):
    async def respond(messages, info):
        return ModelResponse([TextPart("It is safe to")], finish_reason=reason)

    with pytest.raises(SubagentFailed, match=message):
        await adapter(FunctionModel(respond)).invoke(TASK)


@pytest.mark.parametrize("model", [CHAT, RESPONSES, MESSAGES])
async def test_a_call_that_the_provider_cut_short_is_not_run(server, adapter, model):
    scenario, tools = Scenario(server, adapter(model)), Tools()
    scenario.profile("reviewer", Reply(Call("read", path="a"), ending="length"), tools=tools.all)
    with pytest.raises(SubagentFailed, match="max_tokens"):
        await scenario.run("reviewer")
    assert not tools.log
