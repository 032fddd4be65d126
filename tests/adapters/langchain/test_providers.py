"""What `langchain` and `dspy` both make of the ways of real providers."""

import json

import pytest

from kedi_actors import SubagentFailed, Transcript
from kedi_actors.adapter import Reply as Recorded
from tests.adapters.langchain.test_stories import each_protocol, short_pauses, submit  # noqa: F401
from tests.conformance.backend import CHAT, MESSAGES, RESPONSES
from tests.conformance.fixtures import TASK, Scenario, Tools
from tests.model_server import Call, Reply, Text, chat, messages, responses
from tests.model_server.handler import Handler

READ = Call("read", path="a")
THINKING = {"thinking": {"type": "enabled", "budget_tokens": 1024}, "max_tokens": 2048}


def add_to_replies(monkeypatch, protocol, **fields):
    plain = protocol.plain
    monkeypatch.setattr(protocol, "plain", lambda *args: plain(*args) | fields)


def tokens_of(result):
    return [entry.tokens for entry in result.transcript if isinstance(entry, Recorded)]


@pytest.mark.parametrize("model", [RESPONSES, MESSAGES])
async def test_reasoning_is_replayed_exactly_from_an_exported_transcript(server, adapter, model):
    scenario = Scenario(server, adapter(model))
    steps = [Reply("I'll read it.", READ, reasoning="Look first."), "One.", "Two."]
    script = scenario.profile("reviewer", *steps, tools=Tools().all)
    exported = (await scenario.run("reviewer")).transcript.to_json()
    await scenario.run("reviewer", history=Transcript.from_json(exported))
    before, after = (
        each.body.get("input") or each.body["messages"] for each in script.requests[1:]
    )
    assert "Look first." in json.dumps(before)
    assert after[: len(before) - 1] == before[:-1]  # The last has Anthropic's cache mark.


async def test_openais_items_go_back_with_their_ids_and_phases(server, adapter):
    scenario = Scenario(server, adapter(RESPONSES))
    first = Reply(Text("I'll read it.", "commentary"), READ, reasoning="Look first.")
    script = scenario.profile("reviewer", first, "Fine.", tools=Tools().all)
    await scenario.run("reviewer")
    *_, reasoning, message, call, _ = script.requests[1].body["input"]
    assert [each["id"].split("_")[0] for each in (reasoning, message, call)] == ["rs", "msg", "fc"]
    assert message["phase"] == "commentary"


@each_protocol
@pytest.mark.usefixtures("short_pauses")
async def test_a_200_that_is_not_whole_json_is_tried_again(server, adapter, model, monkeypatch):
    send, cuts = Handler._send, iter([20])
    monkeypatch.setattr(
        Handler,
        "_send",
        lambda self, status, body, **_: send(self, status, body[: next(cuts, None)]),
    )
    server.script("", "Lost.", "Fine.")
    assert await adapter(model).invoke(TASK) == "Fine."


@each_protocol
@pytest.mark.parametrize("written", [json.dumps('{"path": "a"}'), '"a"'])
async def test_arguments_that_are_no_object_reach_the_runtime_as_written(
    server, adapter, model, written
):
    scenario = Scenario(server, adapter(model))
    calls = [Call.raw("read", written), Call.raw("read", "[1]"), Call("read", path="b")]
    script = scenario.profile("reviewer", calls, "Fine.", tools=Tools().all)
    result = await scenario.run("reviewer")
    first, second, third = script.requests[1].results
    assert (first.text, third.text) == ("text of a", "text of b")
    assert [each.status for each in result.transcript.results].count("failed") == 1, second.text
    assert result.usage.input_tokens == 20


async def test_results_and_input_reach_anthropic_as_one_message(server, adapter):
    scenario = Scenario(server, adapter(MESSAGES))
    script = scenario.profile("reviewer", submit(1), "One.")
    async with scenario.scope() as agents:
        job = await agents.start("reviewer", TASK, output_type=int)
        await job.wait()
        await (await job.follow_up("In words.")).wait()
    sent = script.requests[1].body["messages"]
    assert [each["role"] for each in sent] == ["user", "assistant", "user"]
    assert [block["type"] for block in sent[-1]["content"]] == ["tool_result", "text"]


@pytest.mark.parametrize(
    ("model", "settings"), [(CHAT, {"tool_choice": "auto"}), (MESSAGES, THINKING)]
)
async def test_settings_may_rule_out_a_forced_call(server, adapter, model, settings):
    scenario = Scenario(server, adapter(model))
    script = scenario.profile("reviewer", submit(1), settings=settings)
    await scenario.run("reviewer", output_type=int)
    assert [request.forces_a_call for request in script.requests] == [False]


async def test_anthropic_caches_the_instructions_and_the_history_unless_told_not_to(
    server, adapter
):
    from dspy.lm15 import CacheConfig

    off = {"langchain": {"cache_control": None}, "dspy": {"prompt_cache": CacheConfig("off")}}
    scenario = Scenario(server, adapter(MESSAGES))
    scripts = [
        scenario.profile("cached", "Fine."),
        scenario.profile("plain", "Fine.", settings=off[adapter.name]),
    ]
    for name in ("cached", "plain"):
        await scenario.run(name)
    assert [json.dumps(s.requests[0].body).count("cache_control") for s in scripts] == [2, 0]


@pytest.mark.parametrize("stream", [False, True])
async def test_long_cache_writes_and_anthropics_tier_are_recorded(
    server, adapter, stream, monkeypatch
):
    usage = {"input_tokens": 10, "output_tokens": 5, "cache_creation_input_tokens": 300}
    usage["cache_creation"] = {"ephemeral_5m_input_tokens": 100, "ephemeral_1h_input_tokens": 200}
    add_to_replies(monkeypatch, messages, usage=usage | {"service_tier": "priority"})
    scenario = Scenario(server, adapter(MESSAGES))
    scenario.profile("reviewer", "Fine.")
    [used] = tokens_of(await scenario.run("reviewer", stream=stream))
    assert (used.input, used.cache_write, used.cache_write_1h) == (310, 300, 200)
    assert used.service_tier == "priority"


@pytest.mark.parametrize(("model", "protocol"), [(CHAT, chat), (RESPONSES, responses)])
async def test_openais_tier_is_recorded(server, adapter, model, protocol, monkeypatch):
    add_to_replies(monkeypatch, protocol, service_tier="priority")
    scenario = Scenario(server, adapter(model))
    scenario.profile("reviewer", Reply("Fine.", cached_tokens=4))
    [used] = tokens_of(await scenario.run("reviewer"))
    assert (used.service_tier, used.cache_read) == ("priority", 4 if model == RESPONSES else 0)


@pytest.mark.parametrize(("code", "tries"), [(401, 1), (502, 4)])
@pytest.mark.usefixtures("short_pauses")
async def test_an_error_inside_a_200_is_judged_by_its_code(scenario, code, tries, monkeypatch):
    add_to_replies(monkeypatch, chat, error={"code": code, "message": "Upstream says no"})
    script = scenario.profile("reviewer", lambda request: "Half an")
    with pytest.raises(SubagentFailed, match="Upstream says no"):
        await scenario.run("reviewer")
    assert len(script.requests) == tries


async def test_anthropics_own_reason_for_a_refusal_is_quoted(server, adapter, monkeypatch):
    details = {"type": "refusal", "explanation": "It could do harm."}
    add_to_replies(monkeypatch, messages, stop_reason="refusal", stop_details=details)
    server.script("", "")
    with pytest.raises(SubagentFailed, match="It could do harm"):
        await adapter(MESSAGES).invoke(TASK)
