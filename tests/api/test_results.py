import dataclasses

import pydantic
import pytest

from kedi_actors import CapabilityError, InvalidResult, SubagentUsageLimits
from kedi_actors.testing import result
from tests.api.profiles import adapter_without, agent, forever, scripted


class Review(pydantic.BaseModel):
    concerns: list[str]


@dataclasses.dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    ("kind", "as_json", "output"),
    [
        (Review, {"concerns": ["auth"]}, Review(concerns=["auth"])),
        (list[Point], [{"x": 1}], [Point(1)]),
        (int, 0, 0),
        (int | None, None, None),
    ],
)
async def test_a_typed_run_gives_an_instance_and_its_json(kind, as_json, output):
    done = await scripted(agent("a", result(as_json, "Checked."))).run("a", "Go.", output_type=kind)
    assert (done.output, done.final_result, done.task_summary) == (output, as_json, "Checked.")


@pytest.mark.parametrize(
    ("schema", "value"),
    [({"type": "array", "items": {"$ref": "#"}}, [[], [[]]]), ({}, "anything"), (True, False)],
)
async def test_a_schema_run_gives_the_validated_json(schema, value):
    worker = agent("a", result(value))
    done = await scripted(worker).run("a", "Go.", final_schema=schema)
    assert done.final_result == done.output == value
    assert worker.model.requests[0].output_schema["required"] == ["task_summary", "final_result"]


async def test_a_profiles_type_applies_unless_the_start_gives_another():
    runtime = scripted(agent("a", result({"x": 1}), output_type=Point))
    assert (await runtime.run("a", "Go.")).output == Point(1)
    assert (await runtime.run("a", "Go.", final_schema={"type": "object"})).output == {"x": 1}


async def test_a_model_is_told_what_was_wrong_and_has_two_chances_to_repair_it():
    worker = agent("a", "Just prose.", result({"concerns": 3}), result({"concerns": []}))
    done = await scripted(worker).run("a", "Go.", output_type=Review)
    assert (done.output, done.usage.requests) == (Review(concerns=[]), 3)
    assert "concerns" in worker.model.requests[2].user_texts[-1]


@pytest.mark.parametrize(("request_limit", "requests"), [(8, 3), (2, 2)])
async def test_a_result_that_stays_wrong_is_invalid(request_limit, requests):
    limits = SubagentUsageLimits(request_limit=request_limit)
    worker = agent("a", lambda request: result("seven"), limits=limits)
    with pytest.raises(InvalidResult, match="integer") as caught:
        await scripted(worker).run("a", "Go.", final_schema={"type": "integer"})
    assert [request.run_id for request in worker.model.requests] == [caught.value.run_id] * requests


async def test_the_type_outlasts_a_redirect():
    worker = agent("a", forever, result({"x": 2}))
    async with scripted(worker).subagents() as agents:
        job = await agents.start("a", "Go.", output_type=Point)
        await worker.model.received(1)
        await job.send("Answer in prose.", interrupt=True)
        assert (await job.wait()).output == Point(2)


async def test_an_adapter_without_structured_results_refuses_the_start():
    worker = agent("a", adapter=adapter_without("supports_structured_results"))
    with pytest.raises(CapabilityError, match="Ask for text"):
        await scripted(worker).run("a", "Go.", output_type=Point)
