import pytest
import trio

from kedi_actors import BudgetExceeded, Profile, ProfileError, RunBudget
from kedi_actors.testing import ScriptedModel
from tests.actors.tools import scripted, settle, worker
from tests.api.profiles import after, delegate, echo, forever


async def test_one_budget_is_exact_over_any_number_of_runs_and_their_children():
    lead, child = ScriptedModel(delegate("child"), "Done."), ScriptedModel("Done.")
    runtime = scripted(
        Profile("lead", model=lead, subagents=["child"]), Profile("child", model=child)
    )
    async with runtime.subagents(budget=RunBudget(request_limit=400), max_running=7) as agents:
        jobs, refused = [await agents.start("lead", "Go.") for _ in range(200)], 0
        for job in jobs:
            try:
                await job.wait()
            except BudgetExceeded as error:
                refused += "request_limit=400" in str(error)
    assert len(lead.requests) + len(child.requests) == 400 and 60 < refused < 80


async def test_starts_wait_their_turn_in_order_without_using_up_their_deadline(autojump_clock):
    model = ScriptedModel(after(1, "Done."))
    runtime = scripted(Profile("a", model=model, timeout=2))
    async with runtime.subagents(max_running=2) as agents:
        jobs = [await agents.start("a", f"{number // 2}") for number in range(20)]
        await settle()
        assert [job.status for job in jobs] == ["running"] * 2 + ["pending"] * 18
        for job in jobs:
            await job.wait()
    assert trio.current_time() == 10
    assert [int(request.user_texts[0]) for request in model.requests] == sorted([*range(10)] * 2)


async def test_a_pending_run_can_be_steered_or_cancelled_and_has_no_trio_task():
    runtime = scripted(
        Profile("hog", model=ScriptedModel(forever)), Profile("a", model=ScriptedModel(echo))
    )
    async with runtime.subagents(max_running=1, fail_closed=False) as agents:
        hog = await agents.start("hog", "Linger.")
        await settle()
        living = trio.lowlevel.current_statistics().tasks_living
        dropped, kept, *_ = [await agents.start("a", "Go.") for _ in range(50)]
        assert trio.lowlevel.current_statistics().tasks_living == living
        assert runtime.statistics().tasks[1].waiting_on == "its turn to start"
        assert await dropped.cancel()
        await kept.send("Change course.", interrupt=True)
        await hog.cancel()
        assert (await kept.wait()).output == "Change course."


@pytest.mark.parametrize("options", [{"budget": 5}, {"max_running": 0}])
def test_a_bad_option_is_refused(options):
    with pytest.raises(ProfileError, match=next(iter(options))):
        worker()[0].subagents(**options)
