import pydantic
import pytest

from kedi_actors import InvalidResult, SubagentFailed
from tests.conformance.fixtures import TASK, Tools, order
from tests.model_server import Status

structured = pytest.mark.needs("structured_results")


class Review(pydantic.BaseModel):
    concerns: list[str]


class Outline(pydantic.BaseModel):
    title: str
    sections: list["Outline"]


async def test_a_text_run_gives_the_models_words(scenario):
    script = scenario.profile("reviewer", "Ça va: 没问题 ✓")
    result = await scenario.run("reviewer")
    assert result.output == result.task_summary == "Ça va: 没问题 ✓"
    assert result.final_result is None
    [request] = script.requests
    assert request.system.count("You are the reviewer.") == 1
    assert order(request, TASK) == [TASK]


@structured
async def test_a_typed_run_gives_an_instance_and_its_json(scenario, backend):
    scenario.profile("reviewer", backend.result({"concerns": ["No auth."]}, "Found one."))
    result = await scenario.run("reviewer", output_type=Review)
    assert result.output == Review(concerns=["No auth."])
    assert (result.task_summary, result.final_result) == ("Found one.", {"concerns": ["No auth."]})


@structured
async def test_a_schema_need_not_describe_an_object(scenario, backend):
    scenario.profile("reviewer", backend.result([1, 2]))
    schema = {"type": "array", "items": {"type": "integer"}}
    assert (await scenario.run("reviewer", final_schema=schema)).output == [1, 2]


@structured
async def test_types_and_schemas_may_be_recursive(scenario, backend):
    outline = {"title": "a", "sections": [{"title": "b", "sections": []}]}
    scenario.profile("reviewer", backend.result(outline), backend.result([[], [[]]]))
    assert (await scenario.run("reviewer", output_type=Outline)).output == Outline(**outline)
    nested = {"type": "array", "items": {"$ref": "#"}}
    assert (await scenario.run("reviewer", final_schema=nested)).output == [[], [[]]]


@structured
async def test_the_model_is_told_what_to_repair(scenario, backend):
    script = scenario.profile(
        "reviewer", backend.result({"concerns": 7}), backend.result({"concerns": []})
    )
    assert (await scenario.run("reviewer", output_type=Review)).output == Review(concerns=[])
    assert "concerns" in script.requests[1].items[-1].text
    assert "Received." not in script.requests[1].text


@structured
async def test_prose_or_silence_in_place_of_a_result_is_repaired(scenario, backend):
    scenario.profile("reviewer", "Looks fine to me.", "", backend.result({"concerns": []}))
    assert (await scenario.run("reviewer", output_type=Review)).output == Review(concerns=[])


@structured
async def test_a_result_that_is_invalid_after_two_repairs_fails_the_run(scenario, backend):
    script = scenario.profile("reviewer", lambda request: backend.result("seven"))
    with pytest.raises(InvalidResult, match="integer"):
        await scenario.run("reviewer", final_schema={"type": "integer"})
    assert len(script.requests) == 3


async def test_each_start_is_a_fresh_conversation(scenario):
    script = scenario.profile("reviewer", "First answer.", "Second answer.")
    async with scenario.scope() as agents:
        for task in ("First task.", "Second task."):
            await (await agents.start("reviewer", task)).wait()
    assert "First" not in script.requests[1].text


async def test_a_continuation_remembers_the_earlier_turn(scenario):
    script = scenario.profile("reviewer", "It lacks auth.", "Add a token check.")
    async with scenario.running("reviewer") as job:
        await job.wait()
        result = await (await job.follow_up("Propose a fix.")).wait()
    assert result.output == "Add a token check."
    assert result.run_id != job.run_id
    story = [TASK, "It lacks auth.", "Propose a fix."]
    assert order(script.requests[1], *story) == story


@pytest.mark.needs("structured_results", "tools")
async def test_each_turn_of_a_conversation_has_its_own_kind_of_result(scenario, backend):
    tools = Tools()
    steps = [backend.call("read", path="a.py"), backend.result(1), "One.", backend.result(True)]
    script = scenario.profile("reviewer", *steps, tools=tools.all)
    async with scenario.running("reviewer", output_type=int) as job:
        assert (await job.wait()).output == 1
        job = await job.follow_up("Say it in words.")
        assert (await job.wait()).output == "One."
        job = await job.follow_up("Are you sure?", output_type=bool)
        assert (await job.wait()).output is True
    assert tools.log == ["read a.py"]
    assert "never started" not in script.requests[-1].text


async def test_a_provider_error_fails_its_own_run_and_no_other(scenario):
    scenario.profile("reviewer", lambda request: Status(400, message="The prompt is unwelcome."))
    scenario.profile("writer", "A note.")
    async with scenario.scope() as agents:
        review, note = await agents.start("reviewer", TASK), await agents.start("writer", TASK)
        with pytest.raises(SubagentFailed, match="The prompt is unwelcome") as failure:
            await review.wait()
        assert (await note.wait()).output == "A note."
    assert failure.value.run_id == review.run_id
    assert scenario.events.states(review) == ["started", "failed"]
