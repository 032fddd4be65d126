import attrs
import httpx2
import pytest

from kedi_actors import BudgetExceeded, SubagentFailed, SubagentUsageLimits
from kedi_adapters.claude.provider import Response
from kedi_adapters.claude.relay import open_relay
from tests.model_server import Call, Status
from tests.model_server.wire import event

ONE = SubagentUsageLimits(request_limit=1)


async def test_every_try_is_counted(stage):
    steps = [Status(529, retry_after=0), Status(400), "Fine."]  # Claude Code retries the second.
    script = stage.cast("reviewer", *steps)
    result = await stage.run("reviewer")
    assert (result.output, result.usage.requests, len(script.requests)) == ("Fine.", 3, 3)


async def test_claude_codes_own_retry_is_held_to_the_limit(stage):
    script = stage.cast("reviewer", Status(400), limits=ONE)
    with pytest.raises(BudgetExceeded, match="request_limit=1"):
        await stage.run("reviewer")
    assert len(script.requests) == 1


async def test_an_error_that_will_not_pass_is_tried_once(stage):
    script = stage.cast("reviewer", Status(404, message="No such model."))
    with pytest.raises(SubagentFailed, match=r"404.*No such model"):
        await stage.run("reviewer")
    assert len(script.requests) == 1


async def test_an_empty_answer_is_not_asked_for_again(stage):
    script = stage.cast("reviewer", "")
    assert (await stage.run("reviewer")).output == ""
    assert len(script.requests) == 1


async def test_reading_a_long_file_makes_no_request_of_its_own(stage, project):
    (project / "long.txt").write_text("some words on a line\n" * 9000)
    stage.cast("reviewer", Call("Read", file_path="long.txt"), "Fine.", cwd=project)
    usage = attrs.asdict((await stage.run("reviewer")).usage)
    assert (usage["requests"], usage["tool_calls"], len(stage.server.requests)) == (2, 1, 2)


async def test_the_relay_serves_only_the_holder_of_its_pass():
    offered = []
    async with open_relay(offered.append) as relay, httpx2.AsyncClient() as client:
        response = await client.post(f"{relay.url}/v1/messages", headers={"x-api-key": "wrong"})
    assert (response.status_code, offered) == (401, [])


def test_a_broken_stream_may_be_tried_again_and_its_cached_tokens_count():
    usage = {"input_tokens": 3, "cache_read_input_tokens": 90, "cache_creation_input_tokens": 7}
    opening = event("message_start", message={"usage": usage})
    response = Response(200, (opening + event("error", error={"type": "overloaded"})).encode())
    response.read_stream()
    assert "overloaded" in response.problem
    assert (response.may_pass, response.tokens) == (True, (100, 0))
