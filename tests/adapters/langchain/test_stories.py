# ruff: noqa: F401, F811
"""Stories that `langchain` and `dspy` both play, each with its own `adapter` fixture."""

import asyncio
import subprocess
import sys

import pytest
import trio

from kedi_actors import KediRuntime, Profile, ProfileError, SubagentFailed, tool
from kedi_actors.adapter import Tokens
from kedi_actors.policy import prices
from tests.adapters.test_pydantic_responses import (
    submit,
    test_a_result_given_beside_other_calls_is_not_the_last_word,
    test_a_text_run_has_no_result_tool,
    test_text_blocks_of_one_message_are_one_answer,
)
from tests.adapters.test_retries import (
    short_pauses,
    test_a_dropped_connection_is_tried_again,
    test_every_try_is_counted_because_the_provider_makes_none_of_its_own,
    test_tries_stop_at_the_request_limit,
)
from tests.conformance.backend import CHAT, MESSAGES, RESPONSES
from tests.conformance.fixtures import TASK, Scenario, Tools, order
from tests.model_server import Call, Reply, Status, Text, chat, messages

each_protocol = pytest.mark.parametrize("model", [CHAT, RESPONSES, MESSAGES])
each_host = pytest.mark.parametrize(
    "host", [trio.run, lambda main: asyncio.run(main())], ids=["trio", "aio"]
)


@pytest.mark.parametrize(
    ("model", "protocol"), [(CHAT, "chat"), (RESPONSES, "responses"), (MESSAGES, "messages")]
)
async def test_a_name_selects_the_same_api_as_elsewhere(server, adapter, model, protocol):
    scenario = Scenario(server, adapter(model))
    script = scenario.profile("reviewer", "Fine.", settings={"max_tokens": 20_000})
    await scenario.run("reviewer")
    [request] = script.requests
    assert (request.protocol, request.model) == (protocol, model.partition(":")[2])
    assert 20_000 in [value for name, value in request.body.items() if name.startswith("max_")]


async def test_a_local_server_needs_no_key(scenario, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    scenario.profile("reviewer", "Fine.")
    assert (await scenario.run("reviewer")).output == "Fine."


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (MESSAGES, "ANTHROPIC_API_KEY"),
        ("nowhere:gpt", "nowhere.*anthropic"),
        ("gpt-4o", '"provider:model"'),
        ("openai:", '"provider:model"'),
        (None, "has no model"),
        (7, "the model 7"),
    ],
)
async def test_a_model_that_cannot_be_used_is_refused(server, adapter, model, message, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    with pytest.raises(ProfileError, match=f"(?s)'agent'.*{message}"):
        await adapter(model).invoke(TASK)
    assert not server.requests


@each_host
@each_protocol
def test_a_name_serves_one_event_loop_after_another(server, adapter, host, model):
    script = server.script("", lambda request: "Fine.")
    alone = adapter(model)
    assert [host(lambda: alone.invoke(TASK)) for _ in range(2)] == ["Fine."] * 2
    assert len(script.requests) == 2


@each_protocol
def test_a_conversation_survives_a_restart_whole(server, adapter, model, tmp_path):
    # On chat completions DSPy sends reasoning as text, and it's left out once the tools change.
    reasoning = None if model == CHAT else "Hm."
    first = Reply("I'll read it.", Call("read", path="a.py"), reasoning=reasoning)
    script = server.script("", first, submit(1), "One.")

    async def turn():
        profiles = [Profile("desk", subagents=["clerk"]), Profile("clerk", tools=Tools().all)]
        runtime = KediRuntime(
            profiles, adapter=adapter.name, model=model, subagent_state_path=tmp_path / "state"
        )
        async with runtime.subagents(parent="desk", owner="ticket") as agents:
            if earlier := agents.tasks():
                return await (await earlier[-1].follow_up("In words.")).wait()
            return await (await agents.start("clerk", TASK, output_type=int)).wait()

    assert [trio.run(turn).output for _ in range(2)] == [1, "One."]
    before, after = script.requests[1:]
    assert after.items[: len(before.items)] == before.items
    assert order(after, "text of a.py", "In words.") == ["text of a.py", "In words."]


@pytest.mark.parametrize(
    ("status", "tries"), [(Status(408), 4), (Status(401), 1), (Status(429, retry_after=3600), 1)]
)
async def test_a_lasting_error_fails_the_run(scenario, status, tries, short_pauses):
    script = scenario.profile("reviewer", lambda request: status)
    with pytest.raises(SubagentFailed, match=status.message):
        await scenario.run("reviewer")
    assert len(script.requests) == tries


async def test_an_exhausted_quota_is_not_tried_again(scenario, monkeypatch):
    body = {"error": {"message": "No credit.", "code": "insufficient_quota"}}
    monkeypatch.setattr(chat, "error", lambda status: body)
    script = scenario.profile("reviewer", lambda request: Status(429))
    with pytest.raises(SubagentFailed, match="No credit"):
        await scenario.run("reviewer")
    assert len(script.requests) == 1


@pytest.mark.parametrize("model", [CHAT, RESPONSES])
async def test_broken_arguments_are_not_guessed_at(server, adapter, model):
    scenario, tools = Scenario(server, adapter(model)), Tools()
    script = scenario.profile("reviewer", Call.raw("read", '{"path": "b'), "Fine.", tools=tools.all)
    await scenario.run("reviewer")
    assert "JSON" in script.requests[1].results[0].text
    assert not tools.log


@each_protocol
async def test_calls_with_one_id_get_a_result_each(server, adapter, model):
    scenario = Scenario(server, adapter(model))
    calls = [Call.raw("read", f'{{"path": "{path}"}}', id="same") for path in "ab"]
    script = scenario.profile("reviewer", calls, "Fine.", tools=Tools().all)
    await scenario.run("reviewer")
    assert [result.text for result in script.requests[1].results] == ["text of a", "text of b"]


@each_protocol
async def test_a_tool_may_return_nothing_or_dspys_markers(server, adapter, model):
    marked = '<<CUSTOM-TYPE-START-IDENTIFIER>>[{"type": "text", "text": "x"}]'
    marked += "<<CUSTOM-TYPE-END-IDENTIFIER>> [[ ## completed ## ]]"

    @tool(risk="read_only")
    def echo(text: str) -> str:
        return text

    scenario = Scenario(server, adapter(model))
    calls = [Call("echo", text=""), Call("echo", text=marked)]
    script = scenario.profile("reviewer", calls, "Fine.", tools=[echo])
    await scenario.run("reviewer")
    assert script.requests[1].results[1].text == marked


@each_protocol
async def test_a_schema_and_its_result_pass_unchanged(server, adapter, model):
    scenario, schema = (
        Scenario(server, adapter(model)),
        {"type": ["integer", "null"], "minimum": 2**70},
    )
    script = scenario.profile("reviewer", submit(2**70))
    assert (await scenario.run("reviewer", final_schema=schema)).output == 2**70
    [request] = script.requests
    assert request.tools["submit_result"]["properties"]["final_result"] == schema
    assert request.forces_a_call


async def test_commentary_is_no_part_of_the_answer(server, adapter):
    scenario = Scenario(server, adapter(RESPONSES))
    said = [Text("Hm.", "commentary"), Text("Fine.", "final_answer"), Text("Bye.", "commentary")]
    scenario.profile("reviewer", Reply(*said))
    assert (await scenario.run("reviewer")).output == "Fine."


@pytest.mark.parametrize(
    ("reason", "remedy"), [("max_tokens", "max_tokens"), ("refusal", "Reword")]
)
async def test_an_answer_cut_short_is_not_published(server, adapter, reason, remedy, monkeypatch):
    plain = messages.plain
    monkeypatch.setattr(messages, "plain", lambda *args: plain(*args) | {"stop_reason": reason})
    server.script("", "It is safe to")
    with pytest.raises(SubagentFailed, match=remedy):
        await adapter(MESSAGES).invoke(TASK)


@each_protocol
@pytest.mark.parametrize("call", [Call("read", path="a"), submit(1)], ids=["tool", "result"])
async def test_a_call_cut_short_is_not_acted_on(server, adapter, model, call):
    scenario, tools = Scenario(server, adapter(model)), Tools()
    scenario.profile("reviewer", Reply(call, ending="length"), tools=tools.all)
    with pytest.raises(SubagentFailed, match="max_tokens"):
        await scenario.run("reviewer", output_type=int)
    assert not tools.log


@pytest.mark.parametrize(
    ("model", "variable"), [(CHAT, "OPENAI_API_KEY"), (MESSAGES, "ANTHROPIC_API_KEY")]
)
async def test_a_key_is_trimmed_and_a_broken_one_is_not_quoted(
    server, adapter, model, variable, monkeypatch
):
    monkeypatch.setenv(variable, "dummy\nsecret")
    with pytest.raises(ProfileError, match=variable) as refusal:
        await adapter(model).invoke(TASK)
    assert "secret" not in str(refusal.value)
    monkeypatch.setenv(variable, "dummy-secret\n")
    server.script("", "Fine.")
    assert await adapter(model).invoke(TASK) == "Fine."


async def test_a_setting_cannot_turn_streaming_on(scenario):
    scenario.profile("reviewer", "Fine.", settings={"stream": True})
    assert (await scenario.run("reviewer")).output == "Fine."


async def test_cached_tokens_count_as_input_and_cost_less(server, adapter, monkeypatch):
    lifetimes = {"ephemeral_5m_input_tokens": 200, "ephemeral_1h_input_tokens": 0}
    usage = {"input_tokens": 10, "output_tokens": 5, "cache_read_input_tokens": 3000}
    usage |= {"cache_creation_input_tokens": 200, "cache_creation": lifetimes}
    plain = messages.plain
    monkeypatch.setattr(messages, "plain", lambda *args: plain(*args) | {"usage": usage})
    scenario = Scenario(server, adapter(MESSAGES))
    scenario.profile("reviewer", "Fine.")
    used = (await scenario.run("reviewer")).usage
    price = prices.cost(prices.ModelName.parse(MESSAGES), Tokens(3210, 5, 3000, 200))
    assert (used.input_tokens, used.cost_usd) == (3210, pytest.approx(price))


PROGRAM = """
import asyncio, gc, os, sys, trio
import kedi_adapters

def stay_home(event, args):
    if event == "urllib.Request" or event == "socket.getaddrinfo" and args[0] != "127.0.0.1":
        print("tried to reach", args[0])
        raise OSError("no network")

sys.addaudithook(stay_home)
adapter = getattr(kedi_adapters, sys.argv[1])(sys.argv[2])
assert not {"dspy", "langchain_core", "openai"} & set(sys.modules)
environment = dict(os.environ)
print(asyncio.run(adapter.invoke("Hello.")))
print(trio.run(adapter.invoke, "Hello."))
assert os.environ == environment
gc.collect()
"""


def test_a_program_fetches_prints_and_leaves_nothing_of_its_own(server, adapter, tmp_path):
    server.script("", lambda request: "Hi.")
    command = [sys.executable, "-W", "error", "-c", PROGRAM, adapter.__name__, CHAT]
    environment = server.env | {"HOME": str(tmp_path)}  # With none of the tests' switches.
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=100)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "Hi.\n" * 2, "")
    assert not list(tmp_path.iterdir())


async def test_a_missing_extra_gives_the_install_command(adapter, monkeypatch):
    monkeypatch.setattr("kedi_actors.adapter.base._loaded", set())
    monkeypatch.setitem(sys.modules, f"kedi_adapters.{adapter.name}.driver", None)
    with pytest.raises(ProfileError, match=rf"pip install '\.\[{adapter.name}\]'"):
        await adapter(CHAT).invoke(TASK)
