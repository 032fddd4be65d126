"""What a caller may pass to `PydanticAdapter`."""

import dataclasses

import pytest
from pydantic_ai import CancellationToken, RunContext, RunUsage
from pydantic_ai.messages import (
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    TextPart,
    UserPromptPart,
)

from kedi_actors import (
    BudgetExceeded,
    KediRuntime,
    Profile,
    RunBudget,
    SubagentCancelled,
    SubagentFailed,
)
from kedi_actors.testing import ScriptedModel, call, tokens
from kedi_adapters import PydanticAdapter
from tests.conformance.backend import CHAT
from tests.conformance.fixtures import DELIVERED, TASK, UNDELIVERED, Scenario, Tools, order
from tests.model_server import Call, Hold


@pytest.fixture
def scenario_with(bridge, server):
    yield lambda **options: Scenario(server, PydanticAdapter(CHAT, **options), bridge)
    assert not server.refusals


async def test_the_callers_token_cancels_runs_in_a_request_and_in_a_tool(scenario_with):
    token, thinking, tools = CancellationToken(), Hold(), Tools()
    scenario = scenario_with(cancellation_token=token)
    scenario.profile("writer", thinking)
    scenario.profile("reviewer", Call("scan"), tools=tools.all)
    async with scenario.scope() as agents:
        jobs = [await agents.start(name, TASK) for name in ("writer", "reviewer")]
        await thinking.reached()
        await tools.scanning.wait()
        token.cancel()
        for job in jobs:
            with pytest.raises(SubagentCancelled, match="CancellationToken"):
                await job.wait()
        await thinking.abandoned()
        assert tools.log == ["scan began", "scan ended"]


async def test_a_cancelled_token_lets_no_request_out(scenario_with):
    token = CancellationToken()
    token.cancel()
    scenario = scenario_with(cancellation_token=token)
    script = scenario.profile("reviewer")
    async with scenario.running("reviewer") as job:
        with pytest.raises(SubagentCancelled):
            await job.wait()
    assert (script.requests, scenario.events.inputs(job)) == ([], [UNDELIVERED])


async def test_a_redirect_spares_a_sibling_that_shares_the_token(scenario_with):
    token, stale, writing = CancellationToken(), Hold(), Hold("A note.")
    scenario = scenario_with(cancellation_token=token)
    scenario.profile("reviewer", stale, "Fine.")
    scenario.profile("writer", writing)
    async with scenario.scope() as agents:
        job, sibling = [await agents.start(name, TASK) for name in ("reviewer", "writer")]
        await stale.reached()
        await writing.reached()
        await job.send("Be brief.", interrupt=True)
        assert (await job.wait()).output == "Fine."
        writing.release()
        assert (await sibling.wait()).output == "A note."
    assert not token.cancelled


async def test_usage_adds_up_across_an_interrupt_and_a_continuation(scenario_with):
    usage, stale = RunUsage(requests=100, input_tokens=1000), Hold()
    scenario = scenario_with(usage=usage)
    scenario.profile("reviewer", Call("read", path="a"), stale, "Fine.", "Sure.", tools=Tools().all)
    async with scenario.running("reviewer") as job:
        await stale.reached()
        await job.send("Be brief.", interrupt=True)
        await job.wait()
        await (await job.follow_up("Are you sure?")).wait()
    assert (usage.requests, usage.tool_calls) == (104, 1)
    assert (usage.input_tokens, usage.output_tokens) == (1030, 15)


async def test_work_that_a_budget_refuses_is_not_usage(scenario_with):
    usage = RunUsage()
    scenario = scenario_with(usage=usage)
    scenario.profile(
        "reviewer", [Call("read", path="a"), Call("read", path="b")], tools=Tools().all
    )
    async with scenario.scope(run_budget=RunBudget(request_limit=1, tool_calls_limit=1)) as agents:
        for limit in ("tool_calls_limit", "request_limit"):
            with pytest.raises(BudgetExceeded, match=limit):
                await (await agents.start("reviewer", TASK)).wait()
    assert (usage.requests, usage.tool_calls) == (1, 0)


async def test_history_processors_run_in_order_and_may_drop_old_turns(scenario_with):
    def keep_the_last(messages):
        return messages[-1:]

    async def add_a_preface(context: RunContext[None], messages):
        return [
            ModelRequest([UserPromptPart("A preface.")]),
            ModelResponse([TextPart("OK.")]),
            *messages,
        ]

    scenario = scenario_with(history_processors=[keep_the_last, add_a_preface])
    script = scenario.profile("reviewer", "Fine.", "Sure.")
    async with scenario.running("reviewer") as job:
        await job.wait()
        job = await job.follow_up("Are you sure?")
        await job.wait()
    assert script.requests[1].text == "A preface.\nOK.\nAre you sure?"
    assert scenario.events.inputs(job) == [DELIVERED]


async def test_a_history_processor_sees_input_that_was_sent_mid_run(scenario_with):
    tools, seen = Tools(), []
    scenario = scenario_with(
        history_processors=[lambda history: seen.append(repr(history)) or history]
    )
    script = scenario.profile("reviewer", Call("scan"), "Fine.", tools=tools.all)
    async with scenario.running("reviewer") as job:
        await tools.scanning.wait()
        await job.send("Be brief.")
        tools.may_finish.set()
        await job.wait()
    assert "Be brief." in seen[1]
    assert order(script.requests[1], "Be brief.") == ["Be brief."]


async def test_input_that_a_history_processor_drops_is_never_called_delivered(scenario_with):
    def replace_the_input(messages):
        return [dataclasses.replace(messages[-1], parts=[UserPromptPart("Something else.")])]

    scenario = scenario_with(history_processors=[replace_the_input])
    script = scenario.profile("reviewer")
    async with scenario.running("reviewer") as job:
        with pytest.raises(SubagentFailed, match="history processor"):
            await job.wait()
    assert (script.requests, scenario.events.inputs(job)) == ([], [UNDELIVERED])


async def test_a_tool_result_that_a_history_processor_drops_is_not_lost_in_silence(scenario_with):
    scenario = scenario_with(history_processors=[lambda messages: messages[:1]])
    script = scenario.profile("reviewer", Call("read", path="a"), "Fine.", tools=Tools().all)
    with pytest.raises(SubagentFailed, match="history processor"):
        await scenario.run("reviewer")
    assert len(script.requests) == 1


async def test_the_options_work_with_a_scripted_model():
    def redact(messages):
        return ModelMessagesTypeAdapter.validate_json(
            ModelMessagesTypeAdapter.dump_json(messages).replace(b"text of a", b"[redacted]")
        )

    model, usage = ScriptedModel([call("read", path="a"), tokens(7, 3)], "Fine."), RunUsage()
    adapter = PydanticAdapter(model, usage=usage, history_processors=[redact])
    await KediRuntime([Profile("a", tools=Tools().all)], adapter=adapter).run("a", TASK)
    assert [result.text for result in model.requests[1].results] == ["[redacted]"]
    assert (usage.requests, usage.tool_calls, usage.input_tokens) == (2, 1, 7)
