import attrs
import pytest

from kedi_actors import BudgetExceeded, RunBudget, SubagentUsageLimits
from tests.conformance.fixtures import DELIVERED, TASK, UNDELIVERED, Tools, order
from tests.model_server import Hold, Reply


@pytest.mark.needs("tools", "token_limits")
async def test_usage_adds_up_requests_calls_and_tokens(scenario, backend):
    steps = [
        Reply(backend.call("read", path="a.py"), input_tokens=100, output_tokens=7),
        Reply("Fine.", input_tokens=120, output_tokens=3),
    ]
    scenario.profile("reviewer", *steps, tools=Tools().all)
    usage = attrs.asdict((await scenario.run("reviewer")).usage)
    del usage["cost_usd"]  # It depends on the model.
    assert usage == {"requests": 2, "tool_calls": 1, "input_tokens": 220, "output_tokens": 10}


@pytest.mark.needs("tools")
@pytest.mark.parametrize(
    ("limit", "requests", "calls"), [("request_limit", 3, 3), ("tool_calls_limit", 4, 3)]
)
async def test_a_model_that_loops_is_stopped_exactly(scenario, backend, limit, requests, calls):
    tools, limits = Tools(), SubagentUsageLimits(**{limit: 3})
    script = scenario.profile(
        "reviewer", lambda request: backend.call("read", path="a"), tools=tools.all, limits=limits
    )
    with pytest.raises(BudgetExceeded, match=f"{limit}=3"):
        await scenario.run("reviewer")
    assert (len(script.requests), len(tools.log)) == (requests, calls)


@pytest.mark.needs("tools", "token_limits")
async def test_a_run_may_use_its_limits_to_the_last(scenario, backend):
    limits = SubagentUsageLimits(request_limit=2, tool_calls_limit=1, total_tokens_limit=30)
    steps = [backend.call("read", path="a.py"), "Fine."]  # Each reply reports 15 tokens.
    scenario.profile("reviewer", *steps, tools=Tools().all, limits=limits)
    assert (await scenario.run("reviewer")).output == "Fine."


@pytest.mark.needs("tools")
async def test_a_model_is_told_when_its_last_request_has_come(scenario, backend):
    steps, limits = (
        [backend.call("read", path="a"), "So far."],
        SubagentUsageLimits(request_limit=2),
    )
    script = scenario.profile("reviewer", *steps, tools=Tools().all, limits=limits)
    result = await scenario.run("reviewer")
    assert (result.output, result.wrapped_up) == ("So far.", True)
    assert [request.text.count("your last request") for request in script.requests] == [0, 1]


@pytest.mark.needs("tools", "live_input")
async def test_wrap_up_lets_the_tool_finish_and_asks_for_the_answer(scenario, backend):
    tools = Tools()
    script = scenario.profile("reviewer", backend.call("scan"), "So far.", tools=tools.all)
    async with scenario.running("reviewer") as job:
        await tools.scanning.wait()
        await job.wrap_up()
        tools.may_finish.set()
        result = await job.wait()
    assert (result.output, result.wrapped_up) == ("So far.", True)
    story = ["scan is clean", "your last request"]
    assert order(script.requests[1], *story) == story


@pytest.mark.needs("token_limits")
async def test_an_answer_over_the_token_limit_is_not_published(scenario):
    limits = SubagentUsageLimits(output_tokens_limit=50)
    scenario.profile("reviewer", Reply("Fine.", output_tokens=51), limits=limits)
    with pytest.raises(BudgetExceeded, match="output_tokens_limit=50"):
        await scenario.run("reviewer")


@pytest.mark.needs("tools", "token_limits")
async def test_no_request_follows_a_response_over_the_token_limit(scenario, backend):
    step = Reply(backend.call("read", path="a.py"), input_tokens=101)
    limits = SubagentUsageLimits(input_tokens_limit=100)
    script = scenario.profile("reviewer", step, tools=Tools().all, limits=limits)
    with pytest.raises(BudgetExceeded, match="input_tokens_limit=100"):
        await scenario.run("reviewer")
    assert len(script.requests) == 1


async def test_a_task_that_the_run_budget_refuses_is_never_delivered(scenario):
    script = scenario.profile("reviewer", "Fine.")
    async with scenario.scope(run_budget=RunBudget(request_limit=1)) as agents:
        await (await agents.start("reviewer", TASK)).wait()
        job = await agents.start("reviewer", TASK)
        with pytest.raises(BudgetExceeded, match="RunBudget"):
            await job.wait()
    assert len(script.requests) == 1
    assert scenario.events.inputs(job) == [UNDELIVERED]


@pytest.mark.needs("live_input")
@pytest.mark.parametrize("interrupt", [False, True], ids=["send", "interrupt"])
async def test_input_with_no_request_left_is_reported_undelivered(scenario, interrupt):
    last = Hold("Fine.")
    script = scenario.profile("reviewer", last, limits=SubagentUsageLimits(request_limit=1))
    async with scenario.running("reviewer") as job:
        await last.reached()
        await job.send("One more thing.", interrupt=interrupt)
        last.release()
        with pytest.raises(BudgetExceeded, match="request_limit=1") as failure:
            await job.wait()
    assert len(script.requests) == 1
    assert interrupt or failure.value.transcript.last_answer == "Fine."
    assert scenario.events.inputs(job) == [DELIVERED, UNDELIVERED]


@pytest.mark.needs("token_limits", "live_input")
async def test_redirects_cannot_get_round_a_token_cap(scenario):
    holds = [Hold("Never sent.") for _ in range(2)]
    limits = SubagentUsageLimits(total_tokens_limit=8000)
    script = scenario.profile("reviewer", *holds, "Fine.", limits=limits)
    async with scenario.scope() as agents:
        job = await agents.start("reviewer", "word " * 4000)  # About 5,000 tokens.
        for hold in holds:
            await hold.reached()
            await job.send("Think again.", interrupt=True)
        with pytest.raises(BudgetExceeded, match="total_tokens_limit=8000"):
            await job.wait()
    assert len(script.requests) == 2
