"""Record types, Python types and `> output:`."""

import datetime
import enum
import json

import pydantic
import pytest

from kedi_actors import InvalidResult
from kedi_actors.testing import ScriptedModel, call, result
from tests.lang.fixtures import TEAM, by_profile, compiled, refusal

RECORDS = """\
~Stop(name, minutes: int)
~Day(
    stops: list[Stop],  # In order.
    from: Literal["a, b", "=)"] | None,
)
"""
DAY = {"stops": [{"name": "Pier", "minutes": 5}], "from": "=)"}


def team(output):
    return TEAM.replace("> system: scout", f"> system: scout\n    > output: {output}")


def task(prompt):
    return f"> task [job]: scout:\n    >> {prompt}\n> await [r]: job\n"


async def test_a_capture_may_be_a_record_that_holds_others():
    shown = ">> It is [day: Day].\n[first] = `day.stops[0]`\n= <`first.minutes`> <first>\n"
    program = compiled(shown + RECORDS, ScriptedModel(result({"day": DAY})))
    assert await program.run_program() == '5 {"name": "Pier", "minutes": 5}'


@pytest.mark.parametrize("stop", [{"name": "Pier"}, {"name": "Pier", "minutes": 5, "more": 1}])
async def test_a_record_has_just_its_fields(stop):
    model = ScriptedModel(lambda request: result({"stop": stop}))
    with pytest.raises(InvalidResult):
        await compiled(f"{RECORDS}>> It is [stop: Stop].", model).run_program()


async def test_output_is_the_result_type_unless_there_are_captures():
    source = RECORDS + team("Day")
    plain = compiled(f"{source}{task('Plan.')}= `r.output`", ScriptedModel(result(DAY)))
    assert await plain.run_program() == DAY
    source += f"{task('It takes [n: int].')}= `r.output.n`"
    assert await compiled(source, ScriptedModel(result({"n": 2}))).run_program() == 2


@pytest.mark.parametrize("given", [{}, {"final_schema": {"type": "integer"}}])
async def test_output_applies_to_a_delegation_unless_it_gives_a_schema(given):
    async def chief(request):
        delegate = call("delegate_task", subagent="scout", task="Plan.", **given)
        return request.results[-1].text if request.results else delegate

    model = by_profile(chief=chief, scout=result(7 if given else DAY))
    reply = await compiled(f"{RECORDS}{team('Day')}[a] << Go.\n= <a>", model).run_program()
    assert json.loads(reply)["final_result"] == (7 if given else DAY)


class Mood(enum.Enum):
    CALM = "calm"


class Report(pydantic.BaseModel):
    on: datetime.date
    moods: tuple[Mood, ...]


async def test_a_python_type_is_read_as_data_and_returned_as_an_instance():
    model = ScriptedModel(result({"on": "2030-01-02", "moods": ["calm"]}))
    source, host = team("`Report`") + task("Report."), {"Report": Report}

    async def value(text):
        return await compiled(f"{source}= {text}", model, runtime_globals=host).run_program()

    assert await value("`r.output`") == Report(on="2030-01-02", moods=[Mood.CALM])
    assert await value("<`r.output.moods[0]`> <`r.output.on`> <`r.output`>") == (
        'calm 2030-01-02 {"on": "2030-01-02", "moods": ["calm"]}'
    )
    assert "Did you mean 'moods'?" in refusal(f"{source}= `r.output.mood`", runtime_globals=host)


def test_a_python_type_with_no_schema_is_pointed_at():
    message = refusal(
        "> profile: a:\n  > output: Odd", runtime_globals={"Odd": type("Odd", (), {})}
    )
    assert message.startswith("<program>:2:13: ") and "JSON Schema" in message
