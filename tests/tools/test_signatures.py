from __future__ import annotations

import dataclasses
import datetime
import enum
import functools
import math
import sqlite3
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import pydantic
import pytest

from kedi_actors import Profile, ProfileError, tool
from tests.api.profiles import ping, scripted
from tests.tools.harness import called, offered

if TYPE_CHECKING:
    from decimal import Decimal


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Node:
    children: list[Node]


@tool(risk="read_only")
async def read(root: Path, path: str) -> str:
    """Read a file."""
    return f"{root}/{path}"


def logged(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


async def test_a_model_sees_the_name_docstring_and_parameters():
    def search(
        query: Annotated[str, "What to look for."],
        mode: Literal["any", "all"] = "any",
        *,
        limit: int = pydantic.Field(10, ge=1, description="How many."),
    ):
        """Search the notes.

        Args:
            mode: Which words must match.
        """

    spec = await offered(search)
    assert spec.name == "search"
    assert spec.description == "Search the notes.\n\nArgs:\n    mode: Which words must match."
    assert spec.parameters == {
        "type": "object",
        "additionalProperties": False,
        "required": ["query"],
        "properties": {
            "query": {"type": "string", "description": "What to look for."},
            "mode": {"type": "string", "enum": ["any", "all"], "default": "any"},
            "limit": {"type": "integer", "minimum": 1, "default": 10, "description": "How many."},
        },
    }


async def test_arguments_arrive_as_the_types_that_were_written():
    got = []

    def plan(path: Path, day: datetime.date, colour: Colour, tree: Node, pair: tuple[int, int], x):
        got.extend([path, day, colour, tree, pair, x])

    tree = Node([Node([])])
    sent = {"path": Path("a"), "day": datetime.date(2020, 1, 2), "colour": Colour.RED}
    sent |= {"tree": tree, "pair": (1, 2), "x": [None]}
    await called(plan, sent)
    assert got == list(sent.values())


async def test_a_parameter_may_have_any_name_or_kind():
    def odd(json: int, /, model_config: int, _private: int, *rest, schema: int = 4, **options):
        return [json, model_config, _private, schema]

    assert (await called(odd, {"json": 1, "model_config": 2, "_private": 3})).text == "[1,2,3,4]"


async def test_defaults_are_the_very_objects_and_none_may_be_sent_where_it_is_the_default():
    log, missing = [], object()

    def note(limit: int = None, into=log, since=missing, n: int = pydantic.Field(5)):  # noqa: RUF013
        into.append((limit, since, n))

    await called(note, {"limit": None})
    assert log == [(None, missing, 5)]


async def test_an_infinite_default_does_not_put_invalid_json_in_a_request():
    def crawl(depth: float = math.inf): ...

    assert (await offered(crawl)).parameters["properties"]["depth"]["default"] == "Infinity"


async def test_a_return_type_that_only_the_type_checker_imports_does_no_harm():
    def price(item: str) -> Decimal:
        return item

    assert (await called(price, {"item": "tea"})).text == "tea"


@pytest.mark.parametrize(
    "fn",
    [
        functools.partial(read, "/srv"),
        functools.partial(read, root="/srv"),
        functools.partial(logged(read), root="/srv"),
        tool(functools.partial(read.__wrapped__, root="/srv"), risk="read_only"),
    ],
)
async def test_a_partial_keeps_its_tools_identity_and_the_model_cannot_rebind_it(fn):
    spec = await offered(fn)
    assert (spec.name, spec.description, spec.read_only) == ("read", "Read a file.", True)
    assert list(spec.parameters["properties"]) == ["path"]
    assert (await called(fn, {"path": "a"}, approval=None)).text == "/srv/a"
    assert (await called(fn, {"path": "a", "root": "/elsewhere"})).is_error


async def test_a_partial_may_bind_what_json_cannot_hold():
    def count(db: sqlite3.Connection, table: str):
        return f"{db} {table}"

    assert (await called(functools.partial(count, db="db"), {"table": "t"})).text == "db t"


async def test_methods_callable_objects_and_decorated_functions_are_tools():
    class Shelf:
        @tool(risk="read_only")
        async def method(self, n: int):
            return n

        @classmethod
        @tool(risk="read_only")
        def on_class(cls, n: int):
            return n

        @staticmethod
        @tool(risk="read_only")
        def static(n: int):
            return n

        async def __call__(self, n: int):
            return n

    shelf = Shelf()
    whole = tool(shelf, risk="read_only")
    for fn in (shelf.method, Shelf.on_class, Shelf.static, whole, logged(shelf.method)):
        assert (await called(fn, {"n": 3}, approval=None)).text == "3"
    assert await shelf.method(4) == 4


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({}, "path: Field required"),
        ({"path": 3}, "path: Input should be a valid string"),
        ({"path": "a", "force": True}, "force: Extra inputs"),
    ],
)
async def test_bad_arguments_go_back_to_the_model_to_correct(arguments, complaint):
    outcome = await called(functools.partial(read, "/srv"), arguments)
    assert outcome.is_error
    assert complaint in outcome.text


def opaque(db: sqlite3.Connection): ...
def unimported(amount: Decimal): ...
def wrapper(*args, **kwargs): ...
def unbound(self, path: str): ...
def delegate_task(): ...
def lines():
    yield "one"


@pytest.mark.parametrize(
    ("tools", "complaint"),
    [
        ([opaque], "'opaque'.*Connection.*bind any others with functools.partial"),
        ([unimported], "'Decimal'.*outside `if TYPE_CHECKING`"),
        ([wrapper], "functools.wraps"),
        ([unbound], "method of an instance"),
        ([lines], "is a generator"),
        ([tool(lines)], "is a generator"),
        ([lambda: 1], "Define it with `def`"),
        (["ping"], "Pass the function itself"),
        ([ping, ping], "Two tools are named 'ping'"),
        ([delegate_task], "counting the runtime's own"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused_with_its_profile(tools, complaint):
    with pytest.raises(ProfileError, match=f"Profile 'a': .*{complaint}"):
        scripted(Profile("a", tools=tools, subagents=["b"]), Profile("b"))
