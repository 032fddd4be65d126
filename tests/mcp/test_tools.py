import asyncio
import re
import socket

import pytest

from kedi_actors import ApprovalDecision, KediRuntime, McpServer, Profile, ProfileError
from kedi_actors.schemas import isolation
from kedi_actors.testing import ScriptedModel, call
from kedi_actors.tools.mcp import http
from tests.api.profiles import agent, scripted, team
from tests.mcp.fixtures import OVER_HTTP, TOKEN, play, results, user

pytestmark = OVER_HTTP


async def test_every_page_is_offered_under_names_that_providers_accept(web, caplog):
    profile = user(web.server, lambda request: [call(name) for name in list(request.tools)[1:5]])
    await scripted(profile).run("a", "Go.")
    offered = profile.model.requests[0].tools
    assert {"echo", "files_read", "a_b", "die"} <= offered.keys()
    assert all(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name) for name in offered)
    assert [result.text for result in results(profile)] == ["files.read", "a.b", "a_b", "7" * 80]
    assert "remote_ref" not in offered
    assert "Left out 'remote_ref'" in caplog.text


async def test_a_tool_is_mutating_whatever_its_server_says(web):
    [result] = await play(web.server, call("echo", text="hi"), approval=None)
    assert "it is mutating" in result.text


async def test_arguments_and_edits_are_checked_against_the_schema(web):
    def shout(request):
        text = request.arguments["text"]
        return ApprovalDecision.edit({"text": text.upper() if text else 7})

    steps = [call("echo", text=7), call("echo", text="hi"), call("echo", text="")]
    wrong, edited, spoiled = await play(web.server, steps, approval=shout)
    assert wrong.text == "Invalid arguments for echo: arguments.text: 7 is not of type 'string'"
    assert edited.text.endswith('It ran with these arguments: {"text": "HI"}\nHI')
    assert "made an invalid edit" in spoiled.text


async def test_a_runaway_pattern_fails_only_its_call(web, monkeypatch):
    monkeypatch.setattr(isolation, "SECONDS", 0.2)
    [result] = await play(web.server, call("slow_pattern", text="a" * 50 + "!"))
    assert "Validation took more than 0.2 s" in result.text


async def test_every_kind_of_result_reaches_the_model_as_bounded_text(web):
    picture = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    page = {"type": "resource", "resource": {"uri": "file:///a", "text": "A page."}}
    link = {"type": "resource_link", "uri": "file:///b", "name": "b"}
    steps = [
        call("reply", content=[picture, page, link]),
        call("reply", structuredContent={"n": 1}),
        call("reply"),
        call("reply", isError=True, content=[{"type": "text", "text": "open-sesame expired"}]),
        call("refuse", text="No such row"),
        call("big", size=2_000_000),
    ]
    mixed, structured, empty, error, refused, big = await play(web.server, steps)
    assert mixed.text.splitlines() == [
        "[attachment 1]",
        "[file:///a]",
        "A page.",
        "[link to b: file:///b]",
    ]
    assert [str(each) for each in mixed.attachments] == ["image/png, 3 bytes"]
    assert (structured.text, empty.text) == ('{"n": 1}', "(no content)")
    assert (error.text, error.is_error) == ("*** expired", True)
    assert refused.is_error and "No such row" in refused.text
    assert len(big.text) < 64 * 1024 and "has 2,000,000 characters" in big.text


@pytest.mark.parametrize("era", ["server", "legacy"])
async def test_a_message_over_the_limit_fails_only_its_call(web, era, monkeypatch):
    monkeypatch.setattr(http, "MESSAGE_BYTES", 1 << 20)
    steps = call("big", size=2_000_000), call("echo", text="hi")
    big, small = await play(getattr(web, era), *steps)
    assert (big.is_error, small.text) == (True, "hi")


async def test_a_name_that_is_taken_refuses_the_start_at_no_cost(web):
    def echo(text: str): ...

    runtime, _ = team(
        user(web.server, name="own", tools=[echo]),
        agent("fine", "Done."),
        lead={"max_agents": 1},
    )
    async with runtime.subagents("lead") as agents:
        with pytest.raises(ProfileError, match="Two tools are named 'echo'"):
            await agents.start("own", "Go.")
        await (await agents.start("fine", "Go.")).wait()


async def test_a_server_that_refuses_the_old_handshake_gets_the_new_one(web):
    server = McpServer(url=web.url, headers=TOKEN | {"X-Modern": "1"})
    assert (await play(server, call("echo", text="hi")))[0].text == "hi"


async def test_a_list_without_end_refuses_the_start(web):
    with pytest.raises(ProfileError, match="runs past 100 pages"):
        await play(McpServer(url=web.url, headers=TOKEN | {"X-Pages": "endless"}))


async def test_a_refused_key_is_reported_and_not_shown(web):
    url = web.url.replace("//", "//me:hunter2@") + "?key=hunter2"
    with pytest.raises(ProfileError, match=r"HTTP 401.*Check its url and headers") as raised:
        await play(McpServer(url=url, headers={"Key": "hunter2"}))
    assert "hunter2" not in str(raised.value)


async def test_a_url_that_nobody_answers_refuses_the_start():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(ProfileError, match="couldn't start: ConnectError"):
            await play(McpServer(url=f"http://127.0.0.1:{reserved.getsockname()[1]}/mcp"))


async def test_an_expired_session_is_replaced(web):
    def expire(request):
        (web.folder / "expire").touch()
        return call("echo", text="first")

    def recover(request):
        (web.folder / "expire").unlink()
        return call("echo", text="second")

    first, second = await play(web.legacy, expire, recover)
    assert "its session has expired" in first.text
    assert second.text == "second"


def test_tools_work_through_pydantic_ai_under_an_asyncio_host(web):
    model = ScriptedModel(call("echo", text="hi"), "Done.")
    runtime = KediRuntime([Profile("a", model=model, mcp=[web.server], approval="allow")])
    assert asyncio.run(runtime.run("a", "Go.")).usage.tool_calls == 1
    assert model.requests[1].results[0].text == "hi"
