import json

import pytest
import trio

from kedi_actors import BudgetExceeded, Profile, RunBudget, SubagentUsageLimits, tool
from kedi_actors.testing import ScriptedModel, call, tokens
from tests.actors.tools import Park, scripted, settle, worker


@tool(risk="read_only")
async def look():
    await trio.sleep(1)
    return "seen"


def is_told(request):
    return "last request" in request.messages[-1].text


def diligent(request):
    return f"Saw {len(request.results)}." if is_told(request) else [call("look"), tokens(100)]


@pytest.mark.parametrize(
    ("limits", "budget"),
    [
        (SubagentUsageLimits(request_limit=4), None),
        (SubagentUsageLimits(tool_calls_limit=3), None),
        (SubagentUsageLimits(total_tokens_limit=450), None),
        (SubagentUsageLimits(input_tokens_limit=450), None),
        (None, RunBudget(request_limit=4)),
    ],
)
async def test_a_run_is_told_of_its_last_request_under_any_limit(limits, budget, autojump_clock):
    profile = Profile("scout", model=ScriptedModel(diligent), tools=[look], limits=limits)
    done = await scripted(profile, run_budget=budget).run("scout", "Look.")
    assert (done.output, done.wrapped_up, done.usage.requests) == ("Saw 3.", True, 4)


async def test_a_run_with_room_or_with_no_tools_is_not_told():
    model, limits = ScriptedModel("Done."), SubagentUsageLimits(request_limit=1)
    runtime = scripted(Profile("a", limits=limits), Profile("b", tools=[look]), model=model)
    assert [(await runtime.run(name, "Go.")).wrapped_up for name in "ab"] == [False, False]
    assert [request.user_texts for request in model.requests] == [["Go."]] * 2


async def test_a_parent_model_sees_the_flag(autojump_clock):
    boss = ScriptedModel(call("delegate_task", subagent="scout", task="Look."), "Done.")
    await scripted(
        Profile("boss", model=boss, subagents=["scout"]),
        Profile("scout", model=ScriptedModel(diligent), tools=[look]),
    ).run("boss", "Go.")
    reply = json.loads(boss.requests[1].results[0].text)
    assert (reply["task_summary"], reply["wrapped_up"]) == ("Saw 7.", True)


async def test_wrap_up_lets_a_tool_finish_and_a_follow_up_may_use_tools_again(autojump_clock):
    runtime, model = worker(call("look"), diligent, call("look"), "More.", tools=[look])
    async with runtime.subagents() as agents:
        job = await agents.start("worker", "Look.")
        await settle()
        assert (await job.wrap_up()).status == "queued"
        assert ((done := await job.wait()).output, done.wrapped_up) == ("Saw 1.", True)
        assert (await job.wrap_up()).reason == "task_finished"
        assert not (await (await job.follow_up("Go on.")).wait()).wrapped_up
    assert [each.text for each in model.requests[-1].results] == ["seen", "seen"]
    assert model.requests[-1].user_texts[-2:] == ["You may call tools again.", "Go on."]


async def test_wrap_up_can_interrupt_a_tool():
    park = Park()
    runtime, _ = worker(call("park"), diligent, tools=[park.tool])
    async with runtime.subagents() as agents:
        job = await agents.start("worker", "Look.")
        await settle()
        assert (await job.wrap_up(interrupt=True)).status == "interrupt_requested"
        assert ((await job.wait()).wrapped_up, park.running, job.revision) == (True, 0, 1)


async def test_a_model_that_goes_on_after_wrap_up_fails_and_its_call_never_starts(autojump_clock):
    runtime, _ = worker(lambda request: call("look"), tools=[look])
    async with runtime.subagents() as agents:
        job = await agents.start("worker", "Look.")
        await settle()
        await job.wrap_up()
        with pytest.raises(BudgetExceeded, match="asked to wrap up") as caught:
            await job.wait()
    assert [each.status for each in caught.value.transcript.results] == ["completed", "not_started"]


async def test_wrap_up_holds_back_no_answer_that_is_on_its_way(autojump_clock):
    async def answer(request):
        await trio.sleep(1)
        return "All of it."

    runtime, _ = worker(answer, tools=[look])
    async with runtime.subagents() as agents:
        job = await agents.start("worker", "Look.")
        await settle()
        await job.wrap_up()
        done = await job.wait()
    assert (done.output, done.wrapped_up, done.usage.requests) == ("All of it.", False, 1)


async def test_an_answer_that_late_input_makes_fail_stays_readable(autojump_clock):
    async def answer(request):
        await trio.sleep(1)
        return "The finished report."

    limits = SubagentUsageLimits(request_limit=1)
    async with scripted(
        Profile("a", model=ScriptedModel(answer), limits=limits)
    ).subagents() as agents:
        job = await agents.start("a", "Report.")
        await settle()
        await job.send("One more thing.")
        with pytest.raises(BudgetExceeded) as caught:
            await job.wait()
    assert caught.value.transcript.last_answer == "The finished report."


async def test_a_model_that_calls_in_batches_is_told_while_another_would_not_fit(autojump_clock):
    model = ScriptedModel(lambda request: "Enough." if is_told(request) else [call("look")] * 5)
    limits = SubagentUsageLimits(tool_calls_limit=16)
    result = await scripted(Profile("a", model=model, tools=[look], limits=limits)).run("a", "Go.")
    assert (result.wrapped_up, result.usage.tool_calls) == (True, 15)
