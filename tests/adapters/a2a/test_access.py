import socket
import traceback

import pytest
from a2a.types import Part
from starlette.responses import RedirectResponse, Response

from kedi_actors import KediRuntime, Profile, ProfileError, SubagentCancelled, SubagentFailed
from kedi_adapters import A2AAdapter
from tests.adapters.a2a.fixtures import Scenario
from tests.conformance.fixtures import TASK
from tests.model_server import Hold
from tests.model_server.arrivals import Arrivals

SECRET = "dummy-token-4096"
HEADERS = {"Authorization": f"Bearer {SECRET}"}


async def failure_of(agent):
    """Everything that a traceback of the failure could show."""
    with pytest.raises(SubagentFailed) as failure:
        await A2AAdapter(agent.url, headers=HEADERS).invoke(TASK)
    error, shown = failure.value, ""
    while error:
        shown += "".join(traceback.format_exception_only(error))
        error = error.__cause__ or error.__context__
    assert SECRET not in shown
    return shown


async def test_headers_go_with_the_card_the_message_and_the_cancel(server, agent):
    scenario, thinking = Scenario(server, A2AAdapter(agent.url, headers=HEADERS)), Hold()
    scenario.profile("reviewer", thinking)
    async with scenario.running("reviewer") as job:
        await thinking.reached()
        await job.cancel()
        with pytest.raises(SubagentCancelled):
            await job.wait()
    assert len(agent.headers) >= 3
    assert {sent[b"authorization"].decode() for sent in agent.headers} == {f"Bearer {SECRET}"}


@pytest.mark.parametrize("way", ["status", "exception"])
async def test_a_header_that_the_agent_quotes_is_kept_out_of_the_error(agent, way):
    async def work(context, task):
        if way == "exception":
            raise ValueError(f"{SECRET} has expired.")
        await agent.begin(context, task)
        await task.failed(task.new_agent_message([Part(text=f"{SECRET} has expired.")]))

    agent.work = work
    assert "*** has expired." in await failure_of(agent)


async def test_a_refused_login_says_so_and_is_not_tried_again(agent):
    agent.gate = lambda app, *request: Response(SECRET, 401)(*request)
    assert "401" in await failure_of(agent)
    assert len(agent.headers) == 1


async def test_a_card_cannot_send_the_headers_to_another_origin(serve):
    elsewhere = serve()
    assert f"JSONRPC at {elsewhere.url}" in await failure_of(serve(at=elsewhere.url))
    assert not elsewhere.headers


@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_nor_can_a_redirect(serve, agent, method):
    def gate(app, scope, *channels):
        moved = RedirectResponse(elsewhere.url + scope["path"])
        return (moved if scope["method"] == method else app)(scope, *channels)

    agent.gate, elsewhere = gate, serve()
    assert "307" in await failure_of(agent)
    assert not elsewhere.headers


async def test_an_agent_that_is_down_fails_only_its_own_task(scenario):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        scenario.profile("absent", adapter=A2AAdapter(url))
        scenario.profile("writer", "A note.")
        async with scenario.scope() as agents:
            absent, note = await agents.start("absent", TASK), await agents.start("writer", TASK)
            with pytest.raises(SubagentFailed, match=url):
                await absent.wait()
            assert (await note.wait()).output == "A note."


async def test_a_cancel_while_the_card_is_awaited_has_nothing_to_confirm(scenario, agent):
    async def gate(app, scope, receive, send):
        asked.append(await receive())
        await receive()

    agent.gate, asked = gate, Arrivals()
    scenario.profile("reviewer")
    async with scenario.scope(fail_closed=False) as agents:
        job = await agents.start("reviewer", TASK)
        await asked.nth(1)
    assert job.status == "cancelled"


@pytest.mark.parametrize("default", ["offline", "openai:gpt-5.6-luna"])
async def test_the_runtimes_default_model_is_ignored(server, agent, default):
    server.script("You review.", "From afar.")
    profile = Profile("reviewer", adapter=A2AAdapter(agent.url), instructions="You review.")
    assert (
        await KediRuntime([profile], model=default).run("reviewer", TASK)
    ).output == "From afar."


@pytest.mark.parametrize(
    ("url", "headers"),
    [
        ("agent.invalid", None),
        (f"https://me:{SECRET}@agent.invalid", None),
        (f"https://agent.invalid?key={SECRET}", None),
        ("https://agent.invalid", {"Authorization": f"{SECRET}\n"}),
    ],
)
def test_a_bad_address_is_refused_without_quoting_it(url, headers):
    with pytest.raises(ProfileError) as error:
        A2AAdapter(url, headers=headers)
    assert SECRET not in str(error.value)
