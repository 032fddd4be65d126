"""What a caller may pass to `PydanticAdapter`."""

import dataclasses

import pytest
from pydantic_ai import CancellationToken, RunContext, RunUsage
from pydantic_ai.messages import ModelRequest, UserPromptPart

from kedi_actors import BudgetExceeded, RunBudget, SubagentCancelled, SubagentFailed
from kedi_adapters import PydanticAdapter
from tests.conformance.backend import CHAT
from tests.conformance.stage import DELIVERED, TASK, UNDELIVERED, Stage, Tools, order
from tests.model_server import Call, Hold


@pytest.fixture(params=["thread", "auto"])
def stage_with(request, server):
    yield lambda **options: Stage(server, PydanticAdapter(CHAT, **options), request.param)
    assert not server.refusals


async def test_the_callers_token_cancels_runs_in_a_request_and_in_a_tool(stage_with):
    token, thinking, tools = CancellationToken(), Hold(), Tools()
    stage = stage_with(cancellation_token=token)
    stage.cast("writer", thinking)
    stage.cast("reviewer", Call("scan"), tools=tools.all)
    async with stage.scope() as agents:
        jobs = [await agents.start(name, TASK) for name in ("writer", "reviewer")]
        await thinking.reached()
        await tools.scanning.wait()
        token.cancel()
        for job in jobs:
            with pytest.raises(SubagentCancelled, match="CancellationToken"):
                await job.wait()
        await thinking.abandoned()
        assert tools.log == ["scan began", "scan ended"]


async def test_a_cancelled_token_lets_no_request_out(stage_with):
    token = CancellationToken()
    token.cancel()
    stage = stage_with(cancellation_token=token)
    script = stage.cast("reviewer")
    async with stage.running("reviewer") as job:
        with pytest.raises(SubagentCancelled):
            await job.wait()
    assert (script.requests, stage.events.inputs(job)) == ([], [UNDELIVERED])


async def test_a_redirect_spares_a_sibling_that_shares_the_token(stage_with):
    token, stale, writing = CancellationToken(), Hold(), Hold("A note.")
    stage = stage_with(cancellation_token=token)
    stage.cast("reviewer", stale, "Fine.")
    stage.cast("writer", writing)
    async with stage.scope() as agents:
        job, sibling = [await agents.start(name, TASK) for name in ("reviewer", "writer")]
        await stale.reached()
        await writing.reached()
        await job.send("Be brief.", interrupt=True)
        assert (await job.wait()).output == "Fine."
        writing.release()
        assert (await sibling.wait()).output == "A note."
    assert not token.cancelled


async def test_usage_adds_up_across_an_interrupt_and_a_continuation(stage_with):
    usage, stale = RunUsage(requests=100, input_tokens=1000), Hold()
    stage = stage_with(usage=usage)
    stage.cast("reviewer", Call("read", path="a"), stale, "Fine.", "Sure.", tools=Tools().all)
    async with stage.running("reviewer") as job:
        await stale.reached()
        await job.send("Be brief.", interrupt=True)
        await job.wait()
        await (await job.follow_up("Are you sure?")).wait()
    assert (usage.requests, usage.tool_calls) == (104, 1)
    assert (usage.input_tokens, usage.output_tokens) == (1030, 15)


async def test_work_that_a_budget_refuses_is_not_usage(stage_with):
    usage = RunUsage()
    stage = stage_with(usage=usage)
    stage.cast("reviewer", [Call("read", path="a"), Call("read", path="b")], tools=Tools().all)
    async with stage.scope(run_budget=RunBudget(request_limit=1, tool_calls_limit=1)) as agents:
        for limit in ("tool_calls_limit", "request_limit"):
            with pytest.raises(BudgetExceeded, match=limit):
                await (await agents.start("reviewer", TASK)).wait()
    assert (usage.requests, usage.tool_calls) == (1, 0)


async def test_history_processors_run_in_order_and_may_drop_old_turns(stage_with):
    def keep_the_last(messages):
        return messages[-1:]

    async def add_a_preface(context: RunContext[None], messages):
        return [ModelRequest([UserPromptPart("A preface.")]), *messages]

    stage = stage_with(history_processors=[keep_the_last, add_a_preface])
    script = stage.cast("reviewer", "Fine.", "Sure.")
    async with stage.running("reviewer") as job:
        await job.wait()
        job = await job.follow_up("Are you sure?")
        await job.wait()
    assert script.requests[1].text == "A preface.\nAre you sure?"
    assert stage.events.inputs(job) == [DELIVERED]


async def test_a_history_processor_sees_input_that_was_sent_mid_run(stage_with):
    tools, seen = Tools(), []
    stage = stage_with(history_processors=[lambda history: seen.append(repr(history)) or history])
    script = stage.cast("reviewer", Call("scan"), "Fine.", tools=tools.all)
    async with stage.running("reviewer") as job:
        await tools.scanning.wait()
        await job.send("Be brief.")
        tools.may_finish.set()
        await job.wait()
    assert "Be brief." in seen[1]
    assert order(script.requests[1], "Be brief.") == ["Be brief."]


async def test_input_that_a_history_processor_drops_is_never_called_delivered(stage_with):
    def replace_the_input(messages):
        return [dataclasses.replace(messages[-1], parts=[UserPromptPart("Something else.")])]

    stage = stage_with(history_processors=[replace_the_input])
    script = stage.cast("reviewer")
    async with stage.running("reviewer") as job:
        with pytest.raises(SubagentFailed, match="history processor"):
            await job.wait()
    assert (script.requests, stage.events.inputs(job)) == ([], [UNDELIVERED])


async def test_a_tool_result_that_a_history_processor_drops_is_not_lost_in_silence(stage_with):
    stage = stage_with(history_processors=[lambda messages: messages[:1]])
    script = stage.cast("reviewer", Call("read", path="a"), "Fine.", tools=Tools().all)
    with pytest.raises(SubagentFailed, match="history processor"):
        await stage.run("reviewer")
    assert len(script.requests) == 1
