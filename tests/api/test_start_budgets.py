import pytest

from kedi_actors import BudgetExceeded, tool
from kedi_actors.testing import call
from tests.api.profiles import agent, delegate, forever, scripted, team


def runs(*profiles):
    return len({request.run_id for profile in profiles for request in profile.model.requests})


@pytest.mark.parametrize("side_by_side", [True, False])
async def test_four_levels_that_each_try_five_children_start_exactly_six(side_by_side):
    def level(n, **options):
        tries = [delegate(f"level{n + 1}")] * 5
        steps = [tries] if side_by_side else tries
        return agent(f"level{n}", *steps, "Done.", subagents=[f"level{n + 1}"], **options)

    below = [level(1), level(2), level(3), agent("level4", "Done.")]
    done = await scripted(level(0, max_agents=6), *below).run("level0", "Go.")
    assert done.output == "Done."
    assert runs(*below) == 6


async def test_a_grandchild_is_charged_to_its_parent_and_to_the_scope_above():
    middle = agent("middle", [delegate("leaf")] * 2, "Done.", subagents=["leaf"], max_agents=1)
    lead = agent("lead", subagents=["middle"], max_agents=2)
    async with scripted(lead, middle, agent("leaf", "Hi.")).subagents("lead") as agents:
        await (await agents.start("middle", "Go.")).wait()
        with pytest.raises(BudgetExceeded, match=r"'lead' has used all 2 .* Raise its max_agents"):
            await agents.start("middle", "Go.")
    [refusal] = [each.text for each in middle.model.requests[1].results if each.is_error]
    assert "'middle' has used all 1" in refusal


async def test_failed_and_cancelled_starts_count_but_an_interrupt_does_not():
    runtime, _ = team(agent("broken", OSError()), agent("slow", forever), lead={"max_agents": 2})
    for _ in range(2):  # Each invocation has a budget of its own.
        async with runtime.subagents("lead", fail_closed=False) as agents:
            slow = await agents.start("slow", "Go.")
            await slow.send("Turn.", interrupt=True)
            await slow.cancel()
            await agents.start("broken", "Go.")
            with pytest.raises(BudgetExceeded):
                await agents.start("slow", "Go.")


@pytest.mark.filterwarnings("ignore:.*above the hard cap")
@pytest.mark.parametrize("max_agents", [None, 500])
async def test_no_invocation_starts_more_than_a_hundred(max_agents):
    runtime, _ = team(agent("worker", "Hi."), lead={"max_agents": max_agents})
    async with runtime.subagents("lead", fail_closed=False) as agents:
        for _ in range(100):
            await agents.start("worker", "Go.")
        with pytest.raises(BudgetExceeded, match="hard cap"):
            await agents.start("worker", "Go.")


async def test_root_runs_are_invocations_of_their_own_and_have_no_cap():
    async with scripted(agent("a", "Hi.")).subagents() as agents:
        jobs = [await agents.start("a", "Go.") for _ in range(101)]
        assert {(await job.wait()).output for job in jobs} == {"Hi."}


async def test_a_run_that_a_tool_opens_on_another_runtime_is_charged_too():
    helper = agent("helper", "Hi.")

    @tool(risk="read_only")
    async def consult() -> str:
        return (await scripted(helper).run("helper", "Go.")).output

    root = agent("root", call("consult"), call("consult"), "Done.", tools=[consult], max_agents=1)
    done = await scripted(root).run("root", "Go.")
    assert [each.is_error for each in root.model.requests[-1].results] == [False, True]
    assert (runs(helper), done.usage.requests) == (1, 4)
