import pytest

from kedi_actors import tool
from tests.conformance.fixtures import Tools, meeting

pytestmark = pytest.mark.needs("tools")


async def test_the_model_sees_a_tools_schema_and_then_its_result(scenario, backend):
    script = scenario.profile(
        "reviewer", backend.call("read", path="a.py"), "Fine.", tools=Tools().all
    )
    assert (await scenario.run("reviewer")).output == "Fine."
    first, second = script.requests
    assert backend.tools(first)["read"]["properties"]["path"]["type"] == "string"
    assert "text of a.py" in second.text


async def test_the_calls_of_one_response_run_side_by_side(scenario, backend):
    calls = [
        backend.call("meet", me="left", other="right"),
        backend.call("meet", me="right", other="left"),
    ]
    script = scenario.profile("reviewer", calls, "Fine.", tools=[meeting()])
    await scenario.run("reviewer")
    assert "left met right" in script.requests[1].text
    assert "right met left" in script.requests[1].text


async def test_a_tool_that_raises_is_an_error_for_the_model_to_read(scenario, backend):
    @tool(risk="read_only")
    def fetch() -> str:
        raise OSError("the disk is gone")

    script = scenario.profile("reviewer", backend.call("fetch"), "I couldn't.", tools=[fetch])
    assert (await scenario.run("reviewer")).output == "I couldn't."
    assert "the disk is gone" in script.requests[1].text


async def test_bad_arguments_never_reach_the_tool_and_can_be_corrected(scenario, backend):
    tools = Tools()
    steps = [backend.call("read", file=7), backend.call("read", path="a.py"), "Fine."]
    script = scenario.profile("reviewer", *steps, tools=tools.all)
    await scenario.run("reviewer")
    assert "path" in script.requests[1].items[-1].text
    assert tools.log == ["read a.py"]


async def test_an_unknown_tool_is_an_error_for_the_model_to_read(scenario, backend):
    script = scenario.profile("reviewer", backend.call("shred"), "I couldn't.", tools=Tools().all)
    assert (await scenario.run("reviewer")).output == "I couldn't."
    assert "shred" in script.requests[1].items[-1].text


async def test_a_tool_that_is_not_allowed_does_not_run(scenario, backend):
    deleted = []

    @tool
    def delete(path: str) -> None:
        deleted.append(path)

    script = scenario.profile(
        "reviewer", backend.call("delete", path="a.py"), "No.", tools=[delete]
    )
    await scenario.run("reviewer")
    assert not deleted
    assert "approval" in script.requests[1].items[-1].text
