import pytest
import trio

from kedi_actors import ProfileError, UnobservedWork
from tests.api.profiles import after, agent, scripted


def racers():
    return scripted(
        agent("slow", after(3, "Slow.")),
        agent("quick", after(1, "Quick.")),
        agent("broken", after(2, OSError("no route"))),
    )


async def start_all(agents):
    return [await agents.start(name, "Go.") for name in ("slow", "quick", "broken")]


@pytest.mark.parametrize(("head_start", "times"), [(0, [1, 2, 3]), (5, [5, 5, 5])])
async def test_handles_come_once_each_in_the_order_that_they_ended(
    head_start, times, autojump_clock
):
    async with racers().subagents(fail_closed=False) as agents:
        jobs = await start_all(agents)
        await trio.sleep(head_start)
        seen = [(job, trio.current_time()) async for job in agents.as_completed(jobs * 2)]
    assert seen == list(zip([jobs[1], jobs[2], jobs[0]], times, strict=True))


async def test_leaving_early_or_timing_out_cancels_nothing_and_loses_no_handle(autojump_clock):
    async with racers().subagents(fail_closed=False) as agents:
        completions = agents.as_completed(await start_all(agents))
        assert (await anext(completions)).subagent == "quick"
        with trio.move_on_after(0.5):
            await anext(completions)
        assert [job.status async for job in completions] == ["failed", "completed"]


async def test_being_yielded_is_not_being_observed(autojump_clock):
    with pytest.raises(UnobservedWork):
        async with racers().subagents() as agents:
            async for _ in agents.as_completed(await start_all(agents)):
                pass


async def test_it_takes_only_a_list_of_this_scopes_handles(autojump_clock):
    runtime = racers()
    async with runtime.subagents(fail_closed=False) as one, runtime.subagents() as other:
        job = await one.start("quick", "Go.")
        assert [each async for each in other.as_completed([])] == []
        with pytest.raises(ProfileError, match="this scope's own handles"):
            other.as_completed([job])
        with pytest.raises(ProfileError, match="a list of handles"):
            one.as_completed(job)
