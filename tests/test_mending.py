"""The slips that models make in arguments and results."""

import datetime
import json
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, BeforeValidator, SecretStr

from kedi_actors import ApprovalDecision
from kedi_actors.schemas import Mismatch, output_for
from kedi_actors.schemas.arguments import ArgumentRules, as_object
from kedi_actors.testing import call, result
from kedi_actors.tools.signature import BadArguments, Signature
from tests.api.profiles import agent, scripted, team


class Filter(BaseModel):
    tags: list[str] = []
    limit: int = 10


def search(
    ids: list[int],
    note: str = "none",
    either: str | list[int] = "",
    order: Literal["up", "down"] = "up",
    filters: list[Filter] | None = None,
    counts: dict[str, int] | None = None,
):
    pass


SEARCH = Signature("search", search)


@pytest.fixture(params=["function", "json_schema"])
def accept(request):
    async def function(written):
        return SEARCH.read(written)[0]

    return function if request.param == "function" else ArgumentRules(SEARCH.schema).check


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ({"ids": "[1, 2]"}, {"ids": [1, 2]}),
        ({"ids": json.dumps("[1]")}, {"ids": [1]}),
        (json.dumps('{"ids": [1]}'), {"ids": [1]}),
        ("[1, 2]", {"ids": [1, 2]}),
        ("[]", {"ids": []}),
        ({"ids": [], "note": None, "order": "", "filters": " "}, {"ids": []}),
        ({"ids": [], "order": '"down"'}, {"ids": [], "order": "down"}),
        (
            {"ids": [], "filters": json.dumps([{"tags": '["1"]', "limit": None}] * 20)},
            {"ids": [], "filters": [{"tags": ["1"]}] * 20},
        ),
        (
            {"ids": "[1]", "note": "", "either": "[2]", "filters": None},
            {"ids": [1], "note": "", "either": "[2]", "filters": None},
        ),
    ],
)
async def test_slips_are_undone_and_what_is_valid_is_left_as_written(accept, written, meant):
    assert await accept(written) == meant


@pytest.mark.parametrize(
    ("written", "problem"),
    [
        ({"ids": None}, "ids"),
        ({"ids": ""}, "ids"),
        ({"ids": '["a"]'}, "ids.*array"),
        ({"ids": "[" * 100_000}, "ids"),
        ({"ids": [1, None]}, "ids"),
        ({"ids": [], "counts": {"limit": None}}, "counts"),
        ({"ids": [], "typo": None}, "typo"),
        ("null", "ids"),
        ('{"ids": [1', "Invalid JSON"),
        ("[" * 100_000, "Invalid JSON"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_nothing_is_guessed_or_dropped_to_make_arguments_fit(accept, written, problem):
    with pytest.raises((BadArguments, Mismatch), match=problem):
        await accept(written)


@pytest.mark.parametrize("written", ["", " ", "null", "[]", '""', '"{}"'])
def test_an_empty_value_is_no_arguments(written):
    assert as_object(written) == {}


def test_a_lone_value_is_refused_where_two_parameters_could_take_it():
    with pytest.raises(Mismatch, match="must be an object"):
        as_object('"a"', {"required": ["source", "target"]})


def test_what_a_functions_own_validator_accepts_is_valid_as_written():
    def plan(
        ids: list[int],
        words: Annotated[list[str], BeforeValidator(str.split)],
        day: datetime.date | None = None,
    ):
        pass

    parsed = Signature("plan", plan).parse({"ids": "[1]", "words": '["a"]', "day": ""})
    assert parsed == {"ids": [1], "words": ['["a"]'], "day": None}


async def test_a_string_that_breaks_a_rule_for_strings_is_not_decoded():
    with pytest.raises(Mismatch, match="too long"):
        await ArgumentRules({"properties": {"a": {"maxLength": 2}}}).check({"a": "123"})


@pytest.mark.parametrize(
    "shape", [(list[Filter], None), (None, output_for(list[Filter], None).schema)]
)
@pytest.mark.parametrize(
    "answer",
    [
        {"task_summary": "", "final_result": '[{"tags": ["a"], "limit": null}]'},
        json.dumps(json.dumps({"task_summary": "", "final_result": [{"tags": '["a"]'}]})),
        '[{"tags": ["a"]}]',
    ],
)
async def test_a_result_with_slips_needs_no_repair(shape, answer):
    checked = await output_for(*shape).check(answer)
    assert [Filter(**each) for each in checked.final_result] == [Filter(tags=["a"])]


async def test_a_result_that_may_be_a_string_stays_one():
    answer = {"task_summary": "", "final_result": "[1]"}
    for output in (output_for(list[int] | str, None), output_for(None, {})):
        assert (await output.check(answer)).output == "[1]"


async def test_a_final_schema_may_come_as_a_string():
    ask = call("delegate_task", subagent="child", task="Count.", final_schema='{"type": "integer"}')
    runtime, lead = team(agent("child", result("7")), steps=[ask, "Done."])
    await runtime.run("lead", "Go.")
    assert json.loads(lead.requests[1].results[0].text)["final_result"] == 7


async def test_an_edit_keeps_a_secret_that_came_encoded():
    class Login(BaseModel):
        user: str
        password: SecretStr

    def sign_in(login: Login):
        return f"{login.user} {login.password.get_secret_value()}"

    def rename(request):
        return ApprovalDecision.edit({"login": request.arguments["login"] | {"user": "b"}})

    ask = call("sign_in", login='{"user": "a", "password": "hunter2"}')
    profile = agent("a", ask, "Done.", tools=[sign_in], approval=rename)
    await scripted(profile).run("a", "Go.")
    assert "b hunter2" in profile.model.requests[1].results[0].text
