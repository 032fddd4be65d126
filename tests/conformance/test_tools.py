import pytest

from kedi_actors import tool
from tests.conformance.stage import Tools, meeting

pytestmark = pytest.mark.needs("tools")


async def test_the_model_sees_a_tools_schema_and_then_its_result(stage, backend):
    script = stage.cast("reviewer", backend.call("read", path="a.py"), "Fine.", tools=Tools().all)
    assert (await stage.run("reviewer")).output == "Fine."
    first, second = script.requests
    assert backend.tools(first)["read"]["properties"]["path"]["type"] == "string"
    assert "text of a.py" in second.text


async def test_the_calls_of_one_response_run_side_by_side(stage, backend):
    calls = [
        backend.call("meet", me="left", other="right"),
        backend.call("meet", me="right", other="left"),
    ]
    script = stage.cast("reviewer", calls, "Fine.", tools=[meeting()])
    await stage.run("reviewer")
    assert "left met right" in script.requests[1].text
    assert "right met left" in script.requests[1].text


async def test_a_tool_that_raises_is_an_error_for_the_model_to_read(stage, backend):
    @tool(risk="read_only")
    def fetch() -> str:
        raise OSError("the disk is gone")

    script = stage.cast("reviewer", backend.call("fetch"), "I couldn't.", tools=[fetch])
    assert (await stage.run("reviewer")).output == "I couldn't."
    assert "the disk is gone" in script.requests[1].text


async def test_bad_arguments_never_reach_the_tool_and_can_be_corrected(stage, backend):
    tools = Tools()
    steps = [backend.call("read", file=7), backend.call("read", path="a.py"), "Fine."]
    script = stage.cast("reviewer", *steps, tools=tools.all)
    await stage.run("reviewer")
    assert "path" in script.requests[1].items[-1].text
    assert tools.log == ["read a.py"]


async def test_an_unknown_tool_is_an_error_for_the_model_to_read(stage, backend):
    script = stage.cast("reviewer", backend.call("shred"), "I couldn't.", tools=Tools().all)
    assert (await stage.run("reviewer")).output == "I couldn't."
    assert "shred" in script.requests[1].items[-1].text


async def test_a_tool_that_is_not_allowed_does_not_run(stage, backend):
    deleted = []

    @tool
    def delete(path: str) -> None:
        deleted.append(path)

    script = stage.cast("reviewer", backend.call("delete", path="a.py"), "No.", tools=[delete])
    await stage.run("reviewer")
    assert not deleted
    assert "approval" in script.requests[1].items[-1].text
