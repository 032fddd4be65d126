import dataclasses
import datetime
import json
import math
import subprocess
import sys
import uuid
from typing import Annotated, Literal

import jsonschema
import pytest
import trio
import trio.testing
from pydantic import BaseModel, Field, SecretStr
from pydantic_ai.models import ModelRequestParameters, infer_model
from pydantic_ai.tools import ToolDefinition
from typing_extensions import TypedDict

from kedi_actors.errors import ProfileError
from kedi_actors.schemas import QUOTED, Mismatch, Runaway, isolation, output_for

DRAFT4 = "http://json-schema.org/draft-04/schema#"
DRAFT7 = "http://json-schema.org/draft-07/schema#"
DRAFT2019 = "https://json-schema.org/draft/2019-09/schema"
DRAFT2020 = "https://json-schema.org/draft/2020-12/schema"
BACKTRACKS = {"pattern": "^(a+)+$"}, "a" * 60 + "!"


class Topic(BaseModel):
    title: str
    subtopics: list["Topic"] = []


@dataclasses.dataclass
class Visit:
    day: datetime.date


class Score(TypedDict):
    points: int


def answer(result):
    return {"task_summary": "done", "final_result": result}


def nested(depth, wrap=lambda inner: [inner], core=0):
    for _ in range(depth):
        core = wrap(core)
    return core


def doubling(levels):
    """A short schema that stands for 2**levels subschemas."""
    defs = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(levels)}
    return {"$ref": "#/$defs/d0", "$defs": defs | {f"d{levels}": {}}}


@pytest.fixture
def workers(monkeypatch):
    """Each worker process, sent here as it starts."""
    send, receive = trio.open_memory_channel(math.inf)
    run_process = trio.run_process

    class Report:
        started = staticmethod(send.send_nowait)

    monkeypatch.setattr(
        trio, "run_process", lambda *args, **kw: run_process(*args, task_status=Report, **kw)
    )
    return receive


def test_importing_the_package_loads_no_validator():
    code = "import sys, kedi_actors.schemas; assert not {'pydantic', 'jsonschema'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_only_none_means_no_schema():
    assert output_for(None, None) is None
    assert [output_for(None, schema).schema for schema in ({}, True, False)] == [{}, True, False]


def test_a_type_and_a_schema_together_are_refused():
    with pytest.raises(ProfileError, match="only one"):
        output_for(int, {})


@pytest.mark.parametrize("output_type", [trio.Lock, 42, {"type": "string"}, "Undefined"])
def test_a_type_without_a_schema_is_refused(output_type):
    with pytest.raises(ProfileError, match="can't make a JSON Schema"):
        output_for(output_type, None)


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (Topic, "as output_type"),
        ({"maximum": math.nan}, "maximum: must be a finite"),
        ({"enum": {1, 2}}, "enum: is a set"),
        ({"properties": {1: {}}}, "key that isn't"),
        (nested(40, lambda inner: {"not": inner}, {}), "32 levels"),
        ({"description": "x" * 70_000}, "64 KiB"),
        ({"enum": nested(25, lambda inner: [inner, inner])}, "5,000 values"),
        ({"properties": {"a": {"type": "text"}}}, r"properties\.a\.type"),
        ({"required": ["a", "a"]}, "non-unique"),
        ({"items": [{}]}, "name the draft"),
        ({"$schema": []}, "isn't valid JSON Schema"),
        ({"$schema": DRAFT2019, "items": {"minLength": -1}}, "minLength"),
        ({"$ref": "#/$defs/gone"}, "isn't in the schema"),
        ({"items": {"$ref": "other.json"}}, "Nothing is ever fetched"),
        ({"$dynamicRef": "#gone"}, "isn't in the schema"),
        ({"$ref": "#/title", "title": "words"}, "isn't valid JSON Schema"),
        ({"$ref": "#/x-part", "x-part": {"$ref": "#/gone"}}, "isn't in the schema"),
        ({"pattern": "(open"}, r"'\(open'"),
        ({"patternProperties": {r"\p{Klingon}": {}}}, "Invalid property name"),
    ],
)
def test_a_bad_schema_is_refused_with_its_cause(schema, cause):
    with pytest.raises(ProfileError, match=cause):
        output_for(None, schema)


def test_a_schema_that_contains_itself_is_refused():
    schema = {}
    schema["items"] = schema
    with pytest.raises(ProfileError, match=r"\$ref for parts that repeat or recurse"):
        output_for(None, schema)


def test_a_ref_to_a_file_that_exists_is_still_refused(tmp_path):
    (tmp_path / "part.json").write_text("{}")
    with pytest.raises(ProfileError, match="Nothing is ever fetched"):
        output_for(None, {"$ref": (tmp_path / "part.json").as_uri()})


async def test_an_output_is_built_once_and_nobody_can_change_what_it_accepts():
    schema = {"title": "Tampered with", "enum": ["north"]}
    output = output_for(None, schema)
    schema["enum"].append("south")
    output.schema["enum"].clear()
    output.envelope["required"].clear()
    assert output_for(None, schema | {"enum": ["north"]}) is output
    assert (await output.check({"task_summary": "", "final_result": "north"})).output == "north"
    with pytest.raises(Mismatch):
        await output.check({"task_summary": "", "final_result": "south"})
    assert output_for(list[Topic], None) is output_for(list[Topic], None)


def test_unions_that_differ_only_in_order_stay_apart():
    assert output_for(int | str, None).schema != output_for(str | int, None).schema


# Each is a schema, a value that fits and a value that doesn't.
EMBEDDED = [
    ({"type": "integer"}, 3, True),
    ({"type": "array", "items": {"$ref": "#"}}, [[], [[]]], [[1]]),
    ({"const": {"$ref": "#"}}, {"$ref": "#"}, {}),
    ({"properties": {"$id": {"type": "null"}, "no": False}}, {"$id": None}, {"no": 1}),
    (
        {
            "$defs": {"n": {"type": "integer"}},
            "definitions": {"n": {"type": "string"}},
            "prefixItems": [{"$ref": "#/$defs/n"}, {"$ref": "#/definitions/n"}],
        },
        [1, "a"],
        ["a", 1],
    ),
    ({"$schema": DRAFT7, "$ref": "#/definitions/n", "definitions": {"n": {"minimum": 1}}}, 1, 0),
]
QUOTED_IN_FULL = [
    ({"$ref": "#low", "$defs": {"n": {"$anchor": "low", "maximum": 3}}}, 3, 4),
    ({"$ref": "urn:kedi:n", "$defs": {"n": {"$id": "urn:kedi:n", "maximum": 3}}}, 3, 4),
    ({"$ref": "#/x-part", "x-part": {"maximum": 3}}, 3, 4),
    ({"$ref": DRAFT2020}, {"type": "null"}, {"type": "nil"}),
    ({"$schema": DRAFT4, "maximum": 3, "exclusiveMaximum": True}, 2, 3),
    ({"$schema": DRAFT7, "items": [{"type": "null"}]}, [None, 1], [1]),
    ({"$schema": DRAFT7, "dependencies": {"a": {"required": ["b"]}, "c": ["d"]}}, {}, {"c": 1}),
    ({"allOf": [{"properties": {"a": {}}}], "additionalProperties": False}, {}, {"a": 1}),
    ({"$ref": "#/$defs/n", "anyOf": [{"minimum": 2}, False], "$defs": {"n": {}}}, 2, 1),
]
UNICODE = [
    ({"pattern": r"^(?<initial>\p{Lu})\p{Letter}+$"}, "Çay", "çay"),
    ({"patternProperties": {r"^\p{Nd}$": {}}, "additionalProperties": False}, {"٣": 1}, {"x": 1}),
]


@pytest.mark.parametrize(("schema", "good", "bad"), EMBEDDED + QUOTED_IN_FULL + UNICODE)
async def test_answers_are_judged_by_the_original_schema(schema, good, bad):
    output = output_for(None, schema)
    checked = await output.check(answer(good))
    assert checked.final_result == checked.output == output.load(good) == good
    with pytest.raises(Mismatch):
        await output.check(answer(bad))


@pytest.mark.parametrize("provider", ["openai-chat", "openai-responses", "anthropic"])
def test_envelopes_keep_their_meaning_on_the_way_to_a_provider(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
    model = infer_model(f"{provider}:any-model")

    def sent(schema):
        envelope = output_for(None, schema).envelope
        tool = ToolDefinition(name="finish", parameters_json_schema=envelope, strict=False)
        _, request = model.prepare_request(None, ModelRequestParameters(function_tools=[tool]))
        return request.function_tools[0].parameters_json_schema

    for schema, good, bad in EMBEDDED:
        validator = jsonschema.Draft202012Validator(sent(schema))
        assert validator.is_valid(answer(good))
        assert not validator.is_valid(answer(bad))
    for schema in [False, *(case[0] for case in QUOTED_IN_FULL)]:
        shown = sent(schema)["properties"]["final_result"]
        assert shown == {"description": QUOTED + json.dumps(schema)}


@pytest.mark.parametrize(
    ("output_type", "result", "expected"),
    [
        (Topic, {"title": "a", "subtopics": []}, Topic(title="a")),
        (Visit, {"day": "2031-05-06"}, Visit(datetime.date(2031, 5, 6))),
        (Score, {"points": 4}, {"points": 4}),
        (Annotated[tuple[int, str], Field(strict=True)], [1, "a"], (1, "a")),
        (Annotated[list[str], {"unhashable": True}], ["a"], ["a"]),
        (Literal["yes", "no"] | None, None, None),
    ],
)
async def test_a_typed_result_is_an_instance_and_can_be_rebuilt(output_type, result, expected):
    output = output_for(output_type, None)
    checked = await output.check(answer(result))
    assert checked.final_result == result
    assert checked.output == output.load(checked.final_result) == expected
    jsonschema.validate(answer(result), output.envelope)


async def test_generated_defaults_are_kept_in_the_stored_result():
    class Ticket(BaseModel):
        id: uuid.UUID = Field(default_factory=uuid.uuid4)
        seat_count: int = Field(alias="seats")

    output = output_for(Ticket, None)
    checked = await output.check(answer({"seats": "2"}))
    assert checked.final_result == {"id": str(checked.output.id), "seats": 2}
    assert output.load(checked.final_result) == checked.output


async def test_a_type_that_dumps_lossily_keeps_what_the_model_sent():
    checked = await output_for(SecretStr, None).check(answer("swordfish"))
    assert checked.final_result == "swordfish"


@pytest.mark.parametrize("form", ["{}", "```json\n{}\n```", "Here it is:\n```\n{}\n```\nEnjoy."])
async def test_an_answer_may_be_text_in_a_code_fence(form):
    text = form.format(json.dumps(answer("run ```ls``` first")))
    assert (await output_for(None, True).check(text)).final_result == "run ```ls``` first"


@pytest.mark.parametrize(
    ("sent", "advice"),
    [
        ("All done!", "isn't JSON"),
        ("null", "isn't an object"),
        ({"task_summary": "done"}, "no final_result"),
        ({"task_summary": 1, "final_result": 1}, "task_summary: must be a string"),
        (answer({"ratio": [math.inf]}), r"final_result\.ratio\[0\]: must be a finite"),
        ('{"task_summary": "", "final_result": NaN}', "finite"),
        ('{"task_summary": "", "final_result": 1e999}', "finite"),
        (answer(10**400), "too large"),
        (answer("\ud83d"), "surrogate"),
        (answer(nested(65)), "64 levels"),
        pytest.param("[" * 200_000, "64 levels", id="bottomless"),
    ],
)
async def test_a_malformed_answer_is_a_mismatch_under_any_schema(sent, advice):
    with pytest.raises(Mismatch, match=advice):
        await output_for(None, True).check(sent)


async def test_the_deepest_allowed_answer_fits_a_recursive_schema():
    schema = {"anyOf": [{"type": "integer"}, {"type": "array", "items": {"$ref": "#"}}]}
    await output_for(None, schema).check(answer(nested(64)))


@pytest.mark.parametrize(
    "given", [(dict[str, int], None), (None, {"additionalProperties": {"type": "integer"}})]
)
async def test_a_mismatch_stays_short_and_keeps_its_reasons(given):
    result = {f"{'ğ' * 500}{n}": "ş" * 5000 for n in range(50)}
    with pytest.raises(Mismatch, match=r"(?s)final_result\..*integer.*and more") as caught:
        await output_for(*given).check(answer(result))
    assert len(str(caught.value).encode()) <= 2048


async def test_a_mismatch_says_what_each_alternative_wanted():
    output = output_for(None, {"anyOf": [{"type": "integer"}, {"type": "null"}]})
    with pytest.raises(Mismatch, match=r"'integer'.*'null'"):
        await output.check(answer("many"))


async def test_a_cheap_validation_needs_no_worker():
    with trio.testing.assert_no_checkpoints():
        await output_for(None, doubling(2)).check(answer(1))
        await output_for(None, {"properties": {"pattern": {}}}).check(answer({"pattern": 1}))


@pytest.mark.parametrize(
    ("schema", "result"),
    [BACKTRACKS, (doubling(50), 1), ({"uniqueItems": True}, [{"n": n} for n in range(30_000)])],
    ids=["pattern", "refs", "uniqueItems"],
)
async def test_a_validation_that_would_never_finish_is_a_runaway(schema, result, monkeypatch):
    monkeypatch.setattr(isolation, "SECONDS", 0.05)
    with pytest.raises(Runaway, match="took more than"):
        await output_for(None, schema).check(answer(result))


async def test_a_ref_loop_is_a_runaway():
    with pytest.raises(Runaway, match="recursed without end"):
        await output_for(None, {"$ref": "#"}).check(answer(1))


async def test_cancelling_a_check_kills_its_worker(workers, monkeypatch):
    monkeypatch.setattr(isolation, "SECONDS", 600)
    schema, result = BACKTRACKS
    async with trio.open_nursery() as nursery:
        nursery.start_soon(output_for(None, schema).check, answer(result))
        process = await workers.receive()
        nursery.cancel_scope.cancel()
    assert process.returncode not in (None, 0)


async def test_the_worker_imports_nothing_from_the_current_directory(tmp_path, monkeypatch):
    (tmp_path / "jsonschema.py").write_text("raise SystemExit(3)")
    output = output_for(None, {"pattern": "^ok$"})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", str(tmp_path), *sys.path])
    assert (await output.check(answer("ok"))).output == "ok"


PATTERNS = [
    (r"^\d{4}$", "2024", "\u0662\u0660\u0662\u0664"),
    (r"^\d{4}$", "2024", "2024\n"),
    (r"^\w+$", "a_1", "é"),
    (r"^\D\W$", "\u0662é", "1a"),
    (r"^\s$", "\ufeff", "\x1c"),
    (r"\bb", "éb", "ab"),
    (r"^.$", "😀", "\r"),
    (r"^[^]\cJ\u{1F600}$", "\n\n😀", "\nJ😀"),
    (r"^(?<q>['x])a\k<q>$", "'a'", "'ax"),
    # Unicode mode would refuse these spellings.
    (r"^[\p{L}\_]+\-\@$", "é_-@", "p{L}-@"),
    (r"^[\w-.]+$", "a-.", "a,"),
    (r"^{a{,2}]}$", "{aa]}", "{aaa]}"),
    (r"(?i)\A(?P<x>a)\Z", "A", "AaZ"),
]


async def test_patterns_mean_what_they_do_in_ecma_262():
    patterns, good, _ = zip(*PATTERNS, strict=True)
    accepting = {"prefixItems": [{"pattern": each} for each in patterns]}
    await output_for(None, accepting).check(answer(list(good)))
    refusing = {"prefixItems": [{"not": {"pattern": each}} for each in patterns]}
    await output_for(None, refusing).check(answer([bad for *_, bad in PATTERNS]))


@pytest.mark.parametrize("keyword", ["additionalProperties", "unevaluatedProperties"])
async def test_property_names_are_matched_by_each_ecma_pattern_alone(keyword):
    output = output_for(
        None, {"patternProperties": {r"^(\d)$": {}, r"^(x)\1$": {}}, keyword: False}
    )
    await output.check(answer({"1": 0, "xx": 0}))
    for name in ("\u0662", "1\n", "x"):
        with pytest.raises(Mismatch):
            await output.check(answer({name: 0}))
