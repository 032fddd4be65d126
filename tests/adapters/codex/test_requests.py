"""What reaches the provider, how often, and with which input."""

import json

import pytest
import trio

from kedi_actors import BudgetExceeded, SubagentUsageLimits
from kedi_adapters import CodexAdapter
from kedi_adapters.codex import config
from kedi_adapters.codex.exchange import Exchange
from kedi_adapters.codex.rpc import Rpc
from tests.adapters.codex.fixtures import SCRIPTING, UNKNOWN, app_server, call
from tests.conformance.fixtures import DELIVERED, TASK, Tools, order
from tests.model_server import Call, Hold, Reply, Text

EVIDENCE = "One disk was swapped."


def turn_of(request):
    return json.loads(request.headers["x-codex-turn-metadata"])["turn_id"]


async def test_input_steers_the_turn_and_lets_the_request_in_flight_finish(scenario):
    thinking = Hold(call(SCRIPTING, "read", path="a.py"))
    script = scenario.profile("reviewer", thinking, "Fine.", tools=Tools().all)
    async with scenario.running("reviewer") as job:
        await thinking.reached()
        await job.send(EVIDENCE)
        thinking.release()
        assert (await job.wait()).usage.requests == 2
    first, second = script.requests
    assert order(second, "text of a.py", EVIDENCE) == ["text of a.py", EVIDENCE]
    assert turn_of(first) == turn_of(second)


async def test_a_steer_that_loses_the_race_is_kept_for_the_next_turn(scenario, monkeypatch):
    thinking, real_call, states = Hold(call(SCRIPTING, "read", path="a.py")), Rpc.call, []

    async def end_the_turn_first(rpc, method, /, **params):
        if method == "turn/steer":
            turn = {"threadId": params["threadId"], "turnId": params["expectedTurnId"]}
            await real_call(rpc, "turn/interrupt", **turn)
        elif method == "turn/start":
            states.append(scenario.events.inputs(job))
        return await real_call(rpc, method, **params)

    script = scenario.profile("reviewer", thinking, "Fine.", tools=Tools().all)
    async with scenario.running("reviewer") as job:
        await thinking.reached()
        monkeypatch.setattr(Rpc, "call", end_the_turn_first)
        await job.send(EVIDENCE)
        thinking.release()
        await job.wait()
    first, second = script.requests
    assert states == [[DELIVERED, ["admitted"]]]
    assert scenario.events.inputs(job) == [DELIVERED] * 2
    assert order(second, TASK, "text of a.py", EVIDENCE) == [TASK, "text of a.py", EVIDENCE]
    assert turn_of(first) != turn_of(second)
    assert first.headers["thread-id"] == second.headers["thread-id"]


@pytest.mark.parametrize("model", [UNKNOWN])
async def test_an_interrupt_just_after_a_start_or_a_steer_loses_nothing(scenario, monkeypatch):
    """Codex refuses an interrupt before `turn/started`, and forgets a steer that it hasn't used."""
    real_call, starting, steered = Rpc.call, trio.Event(), trio.Event()

    async def stall_a_steer(rpc, method, /, **params):
        if method == "turn/start":
            starting.set()
        answer = await real_call(rpc, method, **params)
        if method == "turn/steer" and any(EVIDENCE in part["text"] for part in params["input"]):
            steered.set()
            await trio.sleep_forever()
        return answer

    monkeypatch.setattr(Rpc, "call", stall_a_steer)
    thinking = Hold(Call("read", path="a.py"))
    script = scenario.profile("reviewer", thinking, "Fine.", tools=Tools().all)
    story = [TASK, "Start again.", "text of a.py", EVIDENCE, "Be brief."]
    async with scenario.running("reviewer") as job:
        await starting.wait()
        await job.send("Start again.", interrupt=True)
        await thinking.reached()
        await job.send(EVIDENCE)
        thinking.release()
        await steered.wait()
        await job.send("Be brief.", interrupt=True)
        await job.wait()
    assert [order(request, *story) for request in script.requests] == [story[:2], story]
    assert scenario.events.inputs(job) == [DELIVERED] * 4


async def test_a_loop_that_never_reaches_the_host_is_stopped_exactly(scenario):
    limits = SubagentUsageLimits(request_limit=3)
    script = scenario.profile("reviewer", lambda request: Call("shred"), limits=limits)
    with pytest.raises(BudgetExceeded, match="request_limit=3"):
        await scenario.run("reviewer")
    assert len(script.requests) == 3


async def test_the_answer_is_the_last_message_not_marked_as_commentary(scenario):
    scenario.profile(
        "reviewer", ["First.", Text("Fine.", "final_answer"), Text("Bye.", "commentary")]
    )
    async with scenario.running("reviewer") as job:
        await job.wait()
    said = [("commentary", "First."), ("commentary", "Bye."), ("final", "Fine.")]
    assert scenario.events.messages(job) == said


async def test_any_schema_reaches_the_model_whole(scenario):
    schema = {"type": "string", "not": {"pattern": "^x"}, "minLength": 2}
    answers = [json.dumps({"task_summary": "Done.", "final_result": v}) for v in ("xy", "ab")]
    script = scenario.profile("reviewer", *answers)
    assert (await scenario.run("reviewer", final_schema=schema)).output == "ab"
    assert json.dumps(schema) in script.requests[0].system


async def test_codex_is_connected_only_to_the_relay(scenario):
    thinking = Hold()
    scenario.profile("reviewer", thinking)
    async with scenario.running("reviewer") as job:
        await thinking.reached()
        [connection] = app_server().net_connections("inet")
        assert connection.raddr.ip == "127.0.0.1"
        assert not scenario.server.url.endswith(f":{connection.raddr.port}")
        thinking.release()
        await job.wait()


async def test_its_own_setting_says_when_the_runtime_compacts(scenario):
    steps = [Reply("Long. " * 30_000, input_tokens=60_000), "A summary.", "Yes."]
    settings = {"model_auto_compact_token_limit": 50_000}
    script = scenario.profile("reviewer", steps[0], steps[2], settings=settings)
    scenario.server.script("You write the notes", steps[1])
    async with scenario.running("reviewer") as job:
        await job.wait()
        assert (await (await job.follow_up("Sure?")).wait()).usage.requests == 2
    assert order(script.requests[1], "Long.", "A summary.", "Sure?") == ["A summary.", "Sure?"]


async def test_codexs_own_compaction_costs_no_request(scenario, monkeypatch):
    monkeypatch.setattr(config, "_OURS", config._OURS - {"model_auto_compact_token_limit"})
    monkeypatch.setattr(CodexAdapter, "context_window", lambda *_: None)
    kinds, relay = [], Exchange.relay

    def noting(self, asked):
        kinds.append(json.loads(asked.headers["x-codex-turn-metadata"])["request_kind"])
        return relay(self, asked)

    monkeypatch.setattr(Exchange, "relay", noting)
    read, settings = call(SCRIPTING, "read", path="a" * 9000), {"model_auto_compact_token_limit": 1}
    script = scenario.profile("reviewer", read, "Fine.", tools=Tools().all, settings=settings)
    assert (await scenario.run("reviewer")).usage.requests == 2
    assert "compaction" in kinds
    assert order(script.requests[1], TASK, "text of a") == [TASK, "text of a"]
    assert all(request.system.count("You are the reviewer.") == 1 for request in script.requests)
