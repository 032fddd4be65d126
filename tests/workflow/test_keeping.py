"""A redirect with `keep_children` ends a workflow's code, and leaves its children running."""

import trio

from kedi_actors import SubagentCancelled
from tests.api.profiles import agent, reply
from tests.workflow.tools import dynamic, tasks_of, workflow

DIG = workflow("(await slow(task='Dig.'))['task_summary']")


class Slow:
    def __init__(self, ending="Gold."):
        self.began, self.may_end = trio.Event(), trio.Event()

        async def dig(request):
            self.began.set()
            await self.may_end.wait()
            return ending

        self.profile = agent("slow", dig)

    async def redirect(self, job):
        await self.began.wait()
        await job.send("Change course.", interrupt=True, keep_children=True)


async def test_a_later_workflow_waits_for_the_kept_child_instead_of_starting_another():
    def release(request):
        slow.may_end.set()
        return "Released."

    slow = Slow()
    both = workflow("(await asyncio.gather(slow(task='Dig.'), quick(task='Go.')))[0]")
    steps = [DIG, workflow("'unrelated'"), both]
    runtime, lead = dynamic(slow.profile, agent("quick", release), steps=steps)
    async with runtime.subagents() as agents:
        await slow.redirect(job := await agents.start("lead", "Go."))
        await job.wait()
    assert "These are still running" in lead.requests[1].user_texts[1]
    assert "still running" in lead.requests[1].results[0].text
    assert reply(lead.requests[-1])["result"]["task_summary"] == "Gold."
    assert tasks_of(slow.profile) == ["Dig."]


async def test_a_kept_child_that_has_failed_meanwhile_is_reported_before_it_is_tried_again():
    async def again(request):
        slow.may_end.set()
        await started[1].wait()
        return DIG

    slow, started = Slow(ValueError()), []
    runtime, lead = dynamic(slow.profile, steps=[DIG, again, DIG])
    runtime._state.on_start = lambda run, owner: started.append(run)
    async with runtime.subagents() as agents:
        await slow.redirect(job := await agents.start("lead", "Go."))
        await job.wait()
    _, first, second = (each.text for each in lead.requests[-1].results)
    assert started[1].run_id in first and started[2].run_id in second


async def test_a_kept_child_that_nothing_waits_for_is_stopped_when_its_parent_answers():
    slow, started = Slow(), []
    runtime, _ = dynamic(slow.profile, steps=[DIG])
    runtime._state.on_start = lambda run, owner: started.append(run)
    async with runtime.subagents() as agents:
        await slow.redirect(job := await agents.start("lead", "Go."))
        done = await job.wait()
        assert isinstance(started[1].outcome, SubagentCancelled)
    assert '"status": "cancelled"' in done.transcript[-1].text


async def test_in_a_session_a_kept_child_outlives_the_turn_and_its_end_begins_another():
    slow = Slow()
    runtime, lead = dynamic(slow.profile, steps=[DIG, "Changed."])
    async with runtime.subagents() as agents:
        await (session := await agents.session("lead")).send("Go.")
        await slow.redirect(session)
        assert (await session.reply()).output == "Changed."
        slow.may_end.set()
        await session.reply()
    assert "Gold." in lead.requests[-1].user_texts[-1]
