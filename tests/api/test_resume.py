"""A conversation survives every ending, and can be read, copied and gone on with."""

import pytest
import trio

from kedi_actors import (
    BudgetExceeded,
    CleanupTimeout,
    Profile,
    ProfileError,
    SubagentCancelled,
    SubagentError,
    SubagentFailed,
    SubagentTimeout,
    SubagentUsageLimits,
    Transcript,
    tool,
)
from kedi_actors.testing import ScriptedModel, call, result, tokens
from tests.actors.tools import Block, Park, scripted, settle, worker


class Till:
    def __init__(self):
        self.paid = []

        @tool(risk="read_only")
        async def refund(order: str):
            self.paid.append(order)
            return f"refunded {order}"

        self.tool = refund


REFUND = call("refund", order="A-17")


@pytest.mark.parametrize(
    ("step", "options", "ending"),
    [
        (call("park"), {}, SubagentCancelled),
        (call("park"), {"timeout": 1}, SubagentTimeout),
        (OSError("no route"), {}, SubagentFailed),
        ([REFUND, REFUND], {"limits": SubagentUsageLimits(tool_calls_limit=2)}, BudgetExceeded),
    ],
)
async def test_a_run_goes_on_after_any_ending_with_its_type_and_repeats_nothing(
    step, options, ending, autojump_clock
):
    till, model = Till(), ScriptedModel(REFUND, step, result([17]))
    runtime = scripted(Profile("clerk", model=model, tools=[till.tool, Park().tool], **options))
    async with runtime.subagents() as agents:
        job = await agents.start("clerk", "Settle it.", output_type=list[int])
        await trio.sleep(2)
        await job.cancel()
        with pytest.raises(ending) as caught:
            await job.wait()
        resumed = await job.resume("Now finish.")
        done = await resumed.wait()

    assert caught.value.transcript.results[0].text == "refunded A-17"
    assert (done.output, done.usage.requests, till.paid) == ([17], 1, ["A-17"])
    task, notice, message = model.requests[-1].user_texts
    assert (task, message) == ("Settle it.", "Now finish.") and ending.__name__ in notice
    assert done.transcript[: len(caught.value.transcript)] == caught.value.transcript
    assert job.transcript == resumed.transcript == done.transcript


async def test_a_task_that_never_left_is_sent_by_the_resume():
    runtime, model = worker("Done.")
    async with runtime.subagents(fail_closed=False) as agents:
        job = await agents.start("worker", "Work.")
        job._run.cancel("it was too soon")
        again = await job.resume("Quickly.")
        again._run.cancel("it was too soon again")
        await (await again.resume()).wait()
    assert [request.user_texts for request in model.requests] == [["Work.\n\nQuickly."]]


async def test_only_the_latest_run_can_be_resumed_and_only_once_it_has_stopped():
    model = ScriptedModel(call("park"), call("park"), "Done.")
    runtime = scripted(
        Profile("boss", subagents=["worker"], max_agents=3),
        Profile("worker", model=model, tools=[Park().tool]),
    )
    async with runtime.subagents("boss", fail_closed=False) as agents:
        first = await agents.start("worker", "Work.")
        await settle()
        with pytest.raises(SubagentError, match="still running"):
            await first.resume()
        await first.cancel()
        with pytest.raises(SubagentError, match="didn't complete"):
            await first.follow_up("More.")
        second = await first.resume()
        await settle()
        await second.cancel()
        with pytest.raises(SubagentError, match=f"gone on in {second.run_id}"):
            await first.resume()
        await (third := await second.resume()).wait()
        with pytest.raises(SubagentError, match="Use follow_up"):
            await third.resume()
        with pytest.raises(BudgetExceeded, match="max_agents"):
            await third.follow_up("More.")


async def test_a_resume_waits_for_a_straggler_and_reads_its_late_result(mock_clock):
    block, model = Block(), ScriptedModel(call("block"), "Done.")
    runtime = scripted(Profile("worker", model=model, tools=[block.tool], timeout=10))
    async with runtime.subagents() as agents:
        job = await agents.start("worker", "Work.")
        await block.started.wait()
        await job.send("Change course.", interrupt=True)
        mock_clock.jump(5)
        with pytest.raises(CleanupTimeout) as caught:
            await job.wait()
        resumed = await job.resume()
        await settle()
        mock_clock.jump(60)
        await settle()
        assert (resumed.status, len(model.requests)) == ("pending", 1)
        assert runtime.statistics().tasks[0].waiting_on == "a straggler"
        block.release.set()
        await resumed.wait()

    assert [each.status for each in caught.value.transcript.results] == ["cut_off"]
    assert [each.text for each in model.requests[1].results] == ["the thread's result"]


@pytest.mark.parametrize("child", ["worker", "middle"])
async def test_a_resumed_parent_reads_the_late_result_of_a_straggler_below_it(child, mock_clock):
    def above(name, below):
        model = ScriptedModel(call("delegate_task", subagent=below, task="Work."), "Done.")
        return Profile(name, model=model, subagents=[below])

    block, lead = Block(), above("lead", child)
    below = Profile("worker", model=ScriptedModel(call("block")), tools=[block.tool])
    async with scripted(lead, above("middle", "worker"), below).subagents() as agents:
        job = await agents.start("lead", "Work.")
        await block.started.wait()
        await job.send("Change course.", interrupt=True)
        mock_clock.jump(5)
        with pytest.raises(CleanupTimeout):
            await job.wait()
        resumed = await job.resume()
        block.release.set()
        await resumed.wait()

    assert "the thread's result" in lead.model.requests[1].user_texts[-1]


async def test_a_follow_up_sees_what_a_cancelled_later_turn_had_finished():
    till = Till()
    runtime, model = worker(
        "Hello.", [REFUND, call("park")], "Yes.", tools=[till.tool, Park().tool]
    )
    async with runtime.subagents(fail_closed=False) as agents:
        await (first := await agents.start("worker", "Hi.")).wait()
        second = await first.follow_up("Refund A-17.")
        await settle()
        await second.cancel()
        await (await first.follow_up("Was it refunded?")).wait()
    assert "Refund A-17." in model.requests[-1].user_texts
    assert [each.text[:13] for each in model.requests[-1].results] == [
        "refunded A-17",
        "Cut off while",
    ]


async def test_a_handle_shows_the_transcript_and_the_usage_while_it_runs():
    runtime, _ = worker(["Looking.", call("park"), tokens(7, 2)], tools=[Park().tool])
    async with runtime.subagents(fail_closed=False) as agents:
        job = await agents.start("worker", "Work.")
        await settle()
        snapshot = job.transcript
        assert str(snapshot) == "user: Work.\nmodel: Looking.\ncall: park {}"
        assert (job.usage.requests, job.usage.tool_calls, job.usage.input_tokens) == (1, 1, 7)
    assert (len(snapshot), len(job.transcript), job.usage.requests) == (2, 3, 1)


async def test_a_history_is_copied_so_that_a_conversation_can_fork():
    runtime, model = worker(lambda request: " / ".join(request.user_texts))
    first = await runtime.run("worker", "Trunk.")
    saved = Transcript.from_json(first.transcript.to_json())
    left, right = [await runtime.run("worker", task, history=saved) for task in ("L.", "R.")]
    assert (left.output, right.output, len(saved)) == ("Trunk. / L.", "Trunk. / R.", 2)
    assert len({request.conversation_id for request in model.requests}) == 3


@pytest.mark.parametrize("history", ['{"entries": []}', ["Hi."], Transcript(["Hi."])])
async def test_a_history_that_is_not_a_transcript_is_refused(history):
    with pytest.raises(ProfileError, match="history must be a Transcript"):
        await worker("Done.")[0].run("worker", "Go.", history=history)


async def test_a_redirect_that_was_never_read_still_calls_off_the_old_plan(autojump_clock):
    park = Park(cleanup=60)
    runtime, model = worker(call("park"), "Stopped.", tools=[park.tool])
    async with runtime.subagents() as agents:
        job = await agents.start("worker", "Pay everyone.")
        await settle()
        await job.send("Stop paying.", interrupt=True)
        with pytest.raises(CleanupTimeout):
            await job.wait()
        await (await job.resume()).wait()
    assert any(text.endswith("Stop paying.") for text in model.requests[-1].user_texts)
