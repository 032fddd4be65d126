"""What a second workflow pays for, and what it can't get round."""

import json

import pytest
import trio

from kedi_actors import BudgetExceeded, RunBudget, SubagentUsageLimits
from kedi_actors.testing import call, result, tokens
from tests.api.profiles import agent, delegate, echo, forever, ping, scripted
from tests.workflow.tools import dynamic, obey, results_of, tasks_of, workflow

STUBBORN = """
    for task in {}:
        try:
            await scout(task=task)
        except BaseException:
            await witness(task="It was caught.")
"""


async def test_a_corrected_workflow_pays_only_for_what_had_not_succeeded():
    scout = agent("scout", obey)
    code = "first = await scout(task='A')\nawait scout(task={!r})\nfirst['run_id']"

    *_, corrected = await results_of(
        scout, steps=[workflow(code.format(task)) for task in ("fail", "fail", "B")]
    )

    assert tasks_of(scout) == ["A", "fail", "fail", "B"]
    first = scout.model.requests[0].run_id
    assert json.loads(corrected.text) == {"result": first, "reused_calls": 1}


async def test_identical_calls_in_one_workflow_are_separate_runs_and_are_salvaged_one_for_one():
    code = "[(await scout(task='A'))['run_id'] for _ in range({})]"

    results = await results_of(
        agent("scout", echo), steps=[workflow(code.format(n)) for n in (2, 3)]
    )

    two, three = (json.loads(each.text)["result"] for each in results)
    assert three[:2] == two
    assert len(set(three)) == 3


async def test_a_call_is_the_same_only_with_the_same_profile_task_and_schema():
    scout, other = agent("scout", result(1)), agent("other", result(1))
    calls = [
        "scout(task='A', final_schema={'type': 'integer', 'minimum': 0})",
        "scout(final_schema={'minimum': 0, 'type': 'integer'}, task='A')",
        "scout(task='A', final_schema={'type': 'integer'})",
        "other(task='A', final_schema={'type': 'integer'})",
    ]

    await results_of(scout, other, steps=[workflow(f"await {each}") for each in calls])

    assert (tasks_of(scout), tasks_of(other)) == (["A", "A"], ["A"])


async def test_salvage_is_private_to_one_parent_run():
    scout = agent("scout", echo)
    runtime, _ = dynamic(scout, steps=[workflow("await scout(task='A')")])

    async with runtime:
        await runtime.run("lead", "Go.")
        await runtime.run("lead", "Go.")

    assert tasks_of(scout) == ["A", "A"]


@pytest.mark.parametrize("seen", [True, False], ids=["earlier", "in the same instant"])
async def test_a_child_that_finished_before_an_interrupt_is_salvaged(seen):
    quick, slow = agent("quick", echo), agent("slow", forever)
    both = "await asyncio.gather(quick(task='A'), slow(task='B'))"
    first = "await quick(task='A')\nawait slow(task='B')" if seen else both
    runtime, lead = dynamic(quick, slow, steps=[workflow(first), workflow("await quick(task='A')")])

    class InterruptOnceAnswered(trio.abc.Instrument):
        def after_task_step(self, task):
            live = {each.subagent for each in runtime.statistics().tasks}
            if quick.model.requests and "quick" not in live and not job.revision:
                job._run.reference.send("Stop.", None, interrupt=True)

    async with runtime.subagents() as agents:
        job = await agents.start("lead", "Go.")
        if seen:
            await slow.model.received(1)
            await job.send("Stop.", interrupt=True)
        else:
            trio.lowlevel.add_instrument(InterruptOnceAnswered())
        await job.wait()

    cut, again = lead.requests[-1].results
    assert "Cut off" in cut.text
    assert "cost nothing" in cut.text
    assert (json.loads(again.text)["reused_calls"], tasks_of(quick)) == (1, ["A"])


async def test_running_out_of_starts_cannot_be_caught_or_retried_but_paid_results_remain():
    scout, witness = agent("scout", echo), agent("witness")
    steps = [workflow(STUBBORN.format(list(tasks))) for tasks in ("ABC", "D", "AB")]

    first, retry, salvaged = await results_of(scout, witness, steps=steps, lead={"max_agents": 2})

    assert all(each.text.startswith("BudgetExceeded") for each in (first, retry))
    assert json.loads(salvaged.text)["reused_calls"] == 2
    assert tasks_of(scout) == ["A", "B"]


async def test_an_ancestors_starts_bind_a_workflow_too():
    scout = agent("scout", echo)
    steps = [workflow(STUBBORN.format(list("AB"))), "Done."]
    lead = agent("lead", *steps, subagents=["scout", "witness"], workflow="dynamic")
    top = agent("top", delegate("lead"), "Done.", subagents=["lead"], max_agents=2)

    await scripted(top, lead, scout, agent("witness")).run("top", "Go.")

    assert "'top' has used all 2" in lead.model.requests[1].results[0].text
    assert tasks_of(scout) == ["A"]


@pytest.mark.parametrize("limit", ["request_limit", "tool_calls_limit", "total_tokens_limit"])
async def test_a_child_that_runs_out_ends_the_workflow_and_is_not_given_fresh_limits(limit):
    step = [call("ping"), call("ping"), tokens(5)]
    scout = agent("scout", step, tools=[ping], limits=SubagentUsageLimits(**{limit: 1}))
    witness = agent("witness", echo)
    steps = [workflow(STUBBORN.format([task])) for task in ("A", "A, reworded")]

    first, retry, other = await results_of(
        scout, witness, steps=[*steps, workflow("await witness(task='B')")]
    )

    assert first.is_error
    assert limit in first.text
    assert "won't be started again" in retry.text
    assert not other.is_error
    assert (tasks_of(scout), tasks_of(witness)) == (["A"], ["B"])


async def test_running_out_of_the_run_budget_ends_the_parent_too():
    scout, witness = agent("scout", echo), agent("witness")
    steps = [workflow(STUBBORN.format(list("ABC")))]

    with pytest.raises(BudgetExceeded, match="RunBudget"):
        await results_of(scout, witness, steps=steps, run_budget=RunBudget(request_limit=2))

    assert (tasks_of(scout), tasks_of(witness)) == (["A"], [])


async def test_a_resume_reuses_the_results_and_may_start_a_child_that_had_run_out():
    scout, steps = agent("scout", echo), [workflow("[await scout(task=t) for t in 'ABC']")] * 2
    runtime, lead = dynamic(scout, steps=steps, run_budget=RunBudget(request_limit=3))

    async with runtime.subagents() as agents:
        job = await agents.start("lead", "Go.")
        with pytest.raises(BudgetExceeded):
            await job.wait()
        await (await job.resume()).wait()

    assert tasks_of(scout) == ["A", "B", "C"]
    assert json.loads(lead.requests[-1].results[-1].text)["reused_calls"] == 2
