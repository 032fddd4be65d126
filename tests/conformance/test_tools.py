import re

import pytest
import trio

from kedi_actors import ApprovalDecision, tool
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


async def test_a_huge_result_is_cut_for_the_model_and_whole_in_the_transcript(scenario, backend):
    log = "".join(f"line {number:07}\n" for number in range(160_000))

    @tool(risk="read_only")
    def read_log() -> str:
        return log

    def read_on(request):
        assert "read_tool_result" in backend.tools(request)
        call_id = re.search(r"call_id=\W+([\w-]+)", request.text)[1]
        return backend.call("read_tool_result", call_id=call_id, offset=log.index("line 0100000"))

    steps = [backend.call("read_log"), read_on, "Fine."]
    script = scenario.profile("reviewer", *steps, tools=[read_log])
    result = await scenario.run("reviewer")
    first, cut, paged = script.requests
    assert cut.size - first.size < 80_000
    assert "line 0159999" in cut.text
    assert ["line 0100000" in request.text for request in (cut, paged)] == [False, True]
    assert result.transcript.results[0].text == log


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


async def test_calls_that_change_things_run_alone_in_the_order_written(scenario, backend):
    log = []

    @tool
    async def append(number: int) -> None:
        log.append(number)
        await trio.sleep(0.005)
        log.append(number)

    @tool(risk="read_only")
    async def count() -> str:
        return f"{len(log) // 2} are written"

    calls = [backend.call("append", number=number) for number in range(12)]
    calls.insert(5, backend.call("count"))
    script = scenario.profile("writer", calls, "Fine.", tools=[append, count])
    scenario.approval = "allow"
    await scenario.run("writer")
    assert log == sorted([*range(12)] * 2)
    assert "5 are written" in script.requests[1].text


async def test_the_model_is_told_what_an_edited_call_ran_with(scenario, backend):
    @tool
    def refund(euros: int) -> str:
        return "refunded"

    script = scenario.profile("clerk", backend.call("refund", euros=900), "Fine.", tools=[refund])
    scenario.approval = lambda request: ApprovalDecision.edit({"euros": 50})
    await scenario.run("clerk")
    assert re.search(r"It ran with these arguments: \W+euros\W+50", script.requests[1].text)
