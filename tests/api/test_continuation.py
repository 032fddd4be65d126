import pytest

from kedi_actors import BudgetExceeded, SubagentError, SubagentFailed
from kedi_actors.testing import result
from tests.api.profiles import agent, delegate, echo, forever, on_run, reply, scripted, team


async def finished(starting):
    job = await starting
    await job.wait()
    return job


async def test_a_follow_up_is_a_new_run_in_the_same_conversation():
    worker = agent("a", "Paris.", result(2))
    async with scripted(worker).subagents() as agents:
        first = await finished(agents.start("a", "Capital?"))
        second = await first.follow_up("Millions?", output_type=int)
        done = await second.wait()
        assert (await first.wait()).output == "Paris."
    assert second.run_id != first.run_id
    assert (done.output, done.usage.requests) == (2, 1)
    said = [message.text for message in worker.model.requests[1].messages]
    assert said == ["Capital?", "Paris.", "Millions?"]


async def test_only_the_latest_completed_run_can_be_continued():
    async with scripted(agent("a", "One.", "Two.", forever)).subagents(fail_closed=False) as agents:
        first = await finished(agents.start("a", "Go."))
        second = await finished(first.follow_up("Again."))
        with pytest.raises(SubagentError, match=f"only the latest.*Continue {second.run_id}"):
            await first.follow_up("Fork.")
        third = await second.follow_up("Again.")
        for job in (second, third):
            with pytest.raises(SubagentError, match=f"{third.run_id} is still running"):
                await job.follow_up("Fork.")


async def test_a_run_that_never_completed_cannot_be_continued():
    async with scripted(agent("a", forever)).subagents(fail_closed=False) as agents:
        job = await agents.start("a", "Go.")
        await job.cancel()
        with pytest.raises(SubagentError, match=r"didn't complete\. Start a new task"):
            await job.follow_up("Again.")


async def test_a_follow_up_sees_a_later_turn_that_failed():
    worker = agent("a", "One.", OSError("no route"), "Two.")
    async with scripted(worker).subagents() as agents:
        first = await finished(agents.start("a", "Go."))
        with pytest.raises(SubagentFailed):
            await finished(first.follow_up("Lost."))
        await finished(first.follow_up("Again."))
    first, lost, notice, again = worker.model.requests[-1].user_texts
    assert (first, lost, again) == ("Go.", "Lost.", "Again.")
    assert "stopped early, by SubagentFailed" in notice


async def test_a_roots_conversation_has_no_limit_on_turns():
    async with scripted(agent("a", echo)).subagents() as agents:
        job = await finished(agents.start("a", "Turn 1."))
        for turn in range(2, 21):
            job = await finished(job.follow_up(f"Turn {turn}."))
        assert (await job.wait()).output == "Turn 20."


async def test_a_childs_conversation_has_eight_turns():
    async with team(agent("a", echo))[0].subagents("lead") as agents:
        job = await finished(agents.start("a", "Turn 1."))
        for turn in range(2, 9):
            job = await finished(job.follow_up(f"Turn {turn}."))
        with pytest.raises(BudgetExceeded, match=r"all 8 turns\. Start a new task"):
            await job.follow_up("Turn 9.")


async def test_a_continuation_is_a_start_unless_it_is_refused():
    runtime, _ = team(agent("a", echo), lead={"max_agents": 3})
    async with runtime.subagents("lead") as agents:
        first = await finished(agents.start("a", "Go."))
        second = await finished(first.follow_up("Again."))
        with pytest.raises(SubagentError, match="only the latest"):
            await first.follow_up("Fork.")
        third = await finished(second.follow_up("Again."))
        with pytest.raises(BudgetExceeded, match="max_agents"):
            await third.follow_up("Again.")


async def test_a_model_continues_its_child_in_the_background_with_a_schema():
    worker = agent("a", "Paris.", result(2))
    again = on_run("continue_subagent", task="Millions?", final_schema={}, background=True)
    runtime, lead = team(worker, steps=[delegate("a"), again, on_run("wait_subagent", 1), "Done."])
    await runtime.run("lead", "Go.")
    assert reply(lead.requests[-1])["final_result"] == 2
    assert worker.model.requests[1].user_texts == ["Go.", "Millions?"]


async def test_a_continued_parent_is_a_new_task_and_does_not_own_earlier_children():
    steps = [delegate("a"), "First.", on_run("continue_subagent", task="Again."), "Second."]
    runtime, lead = team(agent("a", echo), steps=steps)
    async with runtime.subagents() as agents:
        first = await finished(agents.start("lead", "Go."))
        await finished(first.follow_up("Ask it again."))
    refusal = lead.requests[-1].results[-1].text
    assert "not_authorized" in refusal
    assert "for your current task" in refusal
