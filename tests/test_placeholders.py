import datetime
import decimal
import enum
import ipaddress
import json
import uuid
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field, HttpUrl

from kedi_actors.schemas import output_for
from kedi_actors.testing.placeholders import fill


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Folder(BaseModel):
    name: str
    parent: "Folder | None"
    children: list["Folder"]


class Shipment(BaseModel):
    id: uuid.UUID
    day: datetime.date
    at: datetime.datetime
    opens: datetime.time
    takes: datetime.timedelta
    link: HttpUrl
    host: ipaddress.IPv4Address
    price: decimal.Decimal
    code: Annotated[str, Field(pattern=r"^[A-Z]{3}-\d+$", min_length=8)]
    share: Annotated[float, Field(gt=0, lt=1)]
    colours: Annotated[set[Colour], Field(min_length=2)]
    place: tuple[int, str]
    state: Literal["open", "shut"]
    counts: Annotated[dict[str, int], Field(min_length=2)]


def unique(items, count):
    return {"type": "array", "items": items, "minItems": count, "uniqueItems": True}


@pytest.mark.parametrize("output_type", [Shipment, Folder, list[Folder], int | None])
async def test_a_filled_envelope_passes_its_own_check(output_type):
    output = output_for(output_type, None)
    checked = await output.check(fill(output.envelope, "hello"))
    assert checked.task_summary == "hello"
    assert checked.output


@pytest.mark.parametrize(
    "schema",
    [
        {"const": None},
        {"type": "integer", "enum": ["seven", 7]},
        {"type": "integer", "exclusiveMinimum": 10, "multipleOf": 7},
        {"type": "integer", "exclusiveMaximum": -3},
        {"type": "number", "minimum": 0.25, "maximum": 0.25},
        {"allOf": [{"multipleOf": 4}, {"multipleOf": 6}], "minimum": 13},
        {"allOf": [{"required": ["a"]}, {"properties": {"a": {"type": "boolean"}}}]},
        {"anyOf": [False, {"type": "integer", "minimum": 2, "maximum": 1}, {"type": "array"}]},
        {"type": "array", "prefixItems": [{"type": "null"}], "items": False},
        {"type": "array", "maxItems": 0},
        {"contains": {"const": 9}, "minContains": 2},
        {"properties": {"old": False, "new": True}},
        {"properties": {"card": {}}, "dependentRequired": {"card": ["expiry"]}},
        {"properties": {"secret": {}}, "not": {"required": ["secret"]}},
        {"pattern": r"^(v|rev)\d+\.[^\W\d]{2}\s[а-я]$"},  # noqa: RUF001
        {"pattern": r"^(?=.*7)\w+$", "examples": ["a7"]},
        unique({"type": "string", "maxLength": 2}, 12),
        unique({"type": "integer", "minimum": -2, "maximum": 2}, 5),
        unique({"type": "string", "format": "date"}, 3),
        unique({"pattern": "^[a-c]{2}$"}, 9),
        unique({"required": ["id"]}, 3),
    ],
    ids=json.dumps,
)
def test_constraints_are_honoured(schema):
    jsonschema.validate(fill(schema, "hello"), schema)


def test_free_strings_are_the_text_cut_or_padded():
    assert fill({"type": "string"}, "hello") == "hello"
    assert fill({"maxLength": 2}, "hello") == "he"
    assert fill({"minLength": 7}, "hello") == "hello.."


def test_something_is_preferred_to_nothing():
    assert fill({"anyOf": [{"type": "null"}, {"type": "string"}]}, "x") == "x"
    assert fill({"type": ["null", "array"]}, "x") == ["x"]
    assert fill({"properties": {"note": {"default": None}}}, "x") == {"note": "x"}


def test_a_schema_quoted_in_the_envelope_is_filled_too():
    schema = {"items": {"$ref": "#age"}, "$defs": {"a": {"$anchor": "age", "minimum": 18}}}
    envelope = output_for(None, schema).envelope
    assert fill(envelope, "x") == {"task_summary": "x", "final_result": [18]}


def test_an_unsatisfiable_part_leaves_the_rest_filled():
    assert fill(output_for(None, False).envelope, "x") == {
        "task_summary": "x",
        "final_result": None,
    }


@pytest.mark.parametrize(
    "schema",
    [
        {"minLength": 10**12},
        {"minItems": 10**12},
        {"minProperties": 10**12},
        {"minItems": 999, "items": {"minItems": 999, "items": {"minLength": 999}}},
        {"pattern": "((a{9999}){9999}){9999}"},
        {"required": ["a", "b"], "additionalProperties": {"$ref": "#"}},
        {"anyOf": [{"$ref": "#"}, {"$ref": "#"}]},
        {"allOf": [{"anyOf": [{}, {}]}] * 60 + [False]},
        {"$ref": "#/nowhere"},
        {"type": 5, "properties": "none"},
        "not a schema",
    ],
)
def test_any_schema_gets_a_value_of_bounded_size(schema):
    assert len(json.dumps(fill(schema, "hello"))) < 1_000_000


async def test_a_placeholder_matches_its_pattern_as_ecma_262_reads_it():
    patterns = [r"^\p{Script=Greek}\P{L}\p{Lu}$", r"^[^]\cJ\u{1F600}$", r"^[^\w\s!-~]\-[\w-.]$"]
    schema = {"prefixItems": [{"type": "string", "pattern": each} for each in patterns]}
    value = fill(schema, "text")
    assert len(value) == len(patterns)
    await output_for(None, schema).check({"task_summary": "", "final_result": value})
