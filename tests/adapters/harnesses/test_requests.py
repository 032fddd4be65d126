"""The way from a harness, through the relay, to the provider."""

import subprocess
import sys

import httpx2
import pytest

from kedi_actors import BudgetExceeded, ProfileError, RunBudget, SubagentFailed, SubagentUsageLimits
from kedi_actors.adapter import ProviderError, Tokens
from kedi_actors.policy import prices
from kedi_adapters.provider import Provider
from kedi_adapters.relay import Relay
from tests.actors.tools import settle
from tests.adapters.harnesses.fixtures import names
from tests.conformance.fixtures import DELIVERED, TASK, Tools, order
from tests.model_server import Call, Hold, Reply, Status
from tests.test_telemetry import Sdk

EVIDENCE = "One disk was swapped."
PROVIDERS = {"claude": "anthropic", "codex": "openai"}


async def test_every_try_is_counted_priced_and_traced(scenario, monkeypatch):
    sdk, tools, read = Sdk(monkeypatch), Tools(), Call("read", path="a.py")
    steps = [
        Status(429, retry_after=0),
        Reply(read, ending="error", input_tokens=0, output_tokens=0),
        Reply("Half an ans", read, ending="nothing", input_tokens=0, output_tokens=0),
        Reply("Fine.", input_tokens=1000, cached_tokens=900),
    ]
    script = scenario.profile("reviewer", *steps, tools=tools.all)
    async with scenario.scope(run_budget=RunBudget(cost_usd=1)) as agents:
        job = await agents.start("reviewer", TASK)
        usage = (await job.wait()).usage
    assert (usage.requests, len(script.requests), usage.input_tokens) == (4, 4, 1000)
    assert (tools.log, scenario.events.messages(job)) == ([], [("final", "Fine.")])
    name = prices.ModelName(PROVIDERS[scenario.adapter.name], scenario.adapter.model)
    assert usage.cost_usd == prices.cost(name, Tokens(1000, 5, 900))
    assert usage.cost_usd < prices.cost(name, Tokens(1000, 5))
    tries = [span.attributes for span in sdk.spans if span.name == f"chat {name.model}"]
    assert [each.get("error.type") for each in tries] == ["ProviderError"] * 3 + [None]
    assert {each["gen_ai.provider.name"] for each in tries} == {name.provider}


async def test_input_enters_a_retry_and_a_request_that_waited_for_a_slot(scenario):
    tools, failing, only_slot = Tools(), Hold(Status(503)), Hold()
    script = scenario.profile("reviewer", Call("scan"), failing, "Fine.", tools=tools.all)
    scenario.profile("writer", only_slot, adapter="direct", model="openai-chat:gpt-4o-mini")
    async with scenario.scope(fail_closed=False, max_concurrent_requests=1) as agents:
        job = await agents.start("reviewer", TASK)
        await tools.scanning.wait()
        await agents.start("writer", TASK)
        await only_slot.reached()
        tools.may_finish.set()
        while not scenario.runtime.statistics().requests_waiting:
            await settle()
        await job.send(EVIDENCE)
        only_slot.release()
        await failing.reached()
        await job.send("Be brief.")
        failing.release()
        assert (await job.wait()).usage.requests == 3
    story = [TASK, "scan is clean", EVIDENCE, "Be brief."]
    assert [order(request, *story) for request in script.requests] == [story[:1], story[:3], story]
    assert scenario.events.inputs(job) == [DELIVERED] * 3


async def test_a_response_that_was_cut_short_is_neither_published_nor_acted_on(scenario):
    tools = Tools()
    step = Reply("Half an ans", Call("read", path="a.py"), ending="length")
    script = scenario.profile("reviewer", step, tools=tools.all)
    async with scenario.running("reviewer") as job:
        with pytest.raises(SubagentFailed, match="reached the output limit"):
            await job.wait()
    assert (len(script.requests), tools.log, scenario.events.messages(job)) == (1, [], [])


async def test_no_call_of_a_reply_starts_unless_all_fit_the_limit(scenario, project):
    tools, limits = Tools(), SubagentUsageLimits(tool_calls_limit=2)
    calls = [scenario.shell("touch a"), Call("read", path="a.py"), scenario.shell("touch b")]
    scenario.profile("coder", calls, cwd=project, tools=tools.all, approval="allow", limits=limits)
    with pytest.raises(BudgetExceeded, match="tool_calls_limit=2") as failure:
        await scenario.run("coder")
    assert [result.status for result in failure.value.transcript.results] == ["not_started"] * 3
    assert (names(project), tools.log) == (["app.py"], [])


async def test_an_error_that_will_not_pass_is_tried_once_and_shows_no_key(scenario, server):
    key = server.env[f"{PROVIDERS[scenario.adapter.name].upper()}_API_KEY"]
    script = scenario.profile("reviewer", Status(404, message=f"No such model for {key}."))
    with pytest.raises(SubagentFailed, match=r"404.*No such model for \[key\]") as failure:
        await scenario.run("reviewer")
    assert isinstance(failure.value.__cause__, ProviderError)
    assert len(script.requests) == 1


@pytest.mark.parametrize(
    ("variables", "problem"),
    [
        ({"API_KEY": "", "BASE_URL": ""}, r"set \w+_API_KEY"),
        ({"API_KEY": "two\nlines"}, "_API_KEY holds a character"),
        ({"BASE_URL": "127.0.0.1"}, "_BASE_URL must begin with"),
    ],
)
async def test_a_bad_variable_fails_the_start(scenario, monkeypatch, variables, problem):
    for name, value in variables.items():
        monkeypatch.setenv(f"{PROVIDERS[scenario.adapter.name].upper()}_{name}", value)
    scenario.profile("reviewer")
    async with scenario.scope() as agents:
        with pytest.raises(ProfileError, match=problem):
            await agents.start("reviewer", TASK)


@pytest.mark.parametrize("header", ["x-api-key", "authorization"])
async def test_the_relay_serves_only_the_holder_of_its_token(nursery, header):
    relay = Relay(lambda request: request.answer(str(request.headers).encode()))
    url = f"http://127.0.0.1:{await relay.start(nursery)}"
    async with httpx2.AsyncClient() as client:
        with pytest.raises(httpx2.TransportError):
            await client.post(url, headers={header: "wrong"})
        served = await client.post(url, headers={header: relay.token})
    assert "user-agent" in served.text
    assert relay.token not in served.text


def test_without_its_extra_each_gives_the_install_command():
    program = """if True:
        import sys, trio
        sys.modules.update(claude_agent_sdk=None, codex_cli_bin=None)
        from kedi_actors import ProfileError
        from kedi_adapters import ClaudeAdapter, CodexAdapter
        for adapter in (ClaudeAdapter(), CodexAdapter()):
            try:
                trio.run(adapter.invoke, "Hello.")
            except ProfileError as error:
                print(str(error).rpartition("run: ")[2])
    """
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == "pip install '.[claude]'\npip install '.[codex]'\n"


@pytest.mark.parametrize(
    ("error", "status"),
    [
        ({"type": "rate_limit_error"}, 429),
        ({"code": "context_length_exceeded"}, 400),
        ({"code": 502}, 502),
        ({"type": "overloaded_error"}, None),
    ],
)
async def test_an_error_inside_an_http_200_has_a_status_and_headers_and_no_key(error, status):
    body = {"error": {**error, "message": "Not for sesame."}}
    response = httpx2.Response(200, json=body, headers={"retry-after": "3"})
    client = httpx2.AsyncClient(transport=httpx2.MockTransport(lambda _: response))
    provider = Provider(client, "http://127.0.0.1", {"x-api-key": "sesame"})
    with pytest.raises(ProviderError, match=r"Not for \[key\]") as failure:
        list(await provider.post("/", {}, {}, print))
    assert (failure.value.status, failure.value.headers["retry-after"]) == (status, "3")
