import pytest
import trio

from kedi_actors import BudgetExceeded, Profile, SubagentCancelled, SubagentUsageLimits, tool
from kedi_actors.testing import ScriptedModel, call, result
from tests.actors.tools import Block, Park, scripted, settle, worker


async def steps(count):
    for _ in range(count):
        await trio.lowlevel.checkpoint()


def tail(request, count):
    return [(message.kind, message.text) for message in request.messages[-count:]]


async def test_the_replacement_reads_the_finished_result_the_truth_and_then_the_new_input():
    park, runs = Park(), []

    @tool(risk="read_only")
    async def count():
        runs.append("count")
        return 7

    runtime, model = worker([call("count"), call("park")], "Done.", tools=[count, park.tool])
    async with runtime.subagents() as agents:
        job = await agents.start("worker", "Take stock.")
        await settle()
        receipt = await job.send("Only the cellar.", interrupt=True)
        assert (await job.wait()).output == "Done."

    assert (receipt.status, receipt.revision, job.revision) == ("interrupt_requested", 1, 1)
    assert tail(model.requests[1], 3) == [
        ("result", "7"),
        ("result", "Cut off while running, because the task was redirected: effects unknown."),
        ("user", "Only the cellar."),
    ]
    assert (runs, park.entered, park.running) == (["count"], 1, 0)


async def test_the_transcript_is_truthful_at_every_scheduling_step_of_a_batch():
    async def interrupt_after(delay):
        log = []

        @tool(risk="read_only")
        async def work(name: str, length: int):
            log.append(f"{name} began")
            await steps(length)
            log.append(f"{name} ended")
            return f"{name}'s result"

        def model(request):
            if "Stop." in request.user_texts:
                log.append("replaced")
                return "Stopped."
            if request.results:
                return trio.sleep_forever
            return [call("work", name="a", length=2), call("work", name="b", length=6)]

        async def respond(request):
            step = model(request)
            return await step() if callable(step) else step

        runtime, script = worker(respond, tools=[work])
        async with runtime.subagents() as agents:
            job = await agents.start("worker", "Work.")
            await steps(delay)
            await job.send("Stop.", interrupt=True)
            await job.wait()

        request = script.requests[-1]
        assert request.user_texts == ["Work.", "Stop."]
        assert request.messages[-1].text == "Stop."
        assert log[-1] == "replaced"
        assert len(log) == len(set(log))
        if not request.results:
            assert log == ["replaced"]
        told = []
        for name, outcome in zip("ab", request.results, strict=False):
            if f"{name} ended" in log:
                truth = f"{name}'s result"
            else:
                truth = "effects unknown" if f"{name} began" in log else "never started"
            assert truth in outcome.text
            told.append(truth)
        return tuple(told)

    assert {await interrupt_after(delay) for delay in range(25) for _ in range(8)} >= {
        (),
        ("never started", "never started"),
        ("effects unknown", "effects unknown"),
        ("a's result", "effects unknown"),
        ("a's result", "b's result"),
    }


async def test_a_thread_that_finishes_during_the_join_keeps_its_result():
    block = Block()
    runtime, model = worker(call("block"), "Done.", tools=[block.tool])
    async with runtime.subagents() as agents:
        job = await agents.start("worker", "Work.")
        await block.started.wait()
        await job.send("Change course.", interrupt=True)
        await settle()
        assert len(model.requests) == 1
        block.release.set()
        await job.wait()

    assert tail(model.requests[1], 2) == [
        ("result", "the thread's result"),
        ("user", "Change course."),
    ]


async def test_a_tool_that_finishes_its_work_when_cancelled_keeps_its_result(autojump_clock):
    @tool(risk="read_only")
    async def commit():
        with trio.CancelScope(shield=True):
            await trio.sleep(1)
        return "committed"

    runtime, model = worker(call("commit"), "Done.", tools=[commit])
    async with runtime.subagents() as agents:
        job = await agents.start("worker", "Work.")
        await trio.sleep(0.5)
        await job.send("Change course.", interrupt=True)
        await job.wait()

    assert model.requests[1].results[0].text == "committed"


async def test_an_interrupt_before_the_first_request_keeps_the_original_task():
    async def hold(request):
        await trio.sleep_forever()

    model = ScriptedModel("Done.")
    runtime = scripted(
        Profile("hog", model=ScriptedModel(hold)),
        Profile("worker", model=model),
        max_concurrent_requests=1,
    )
    async with runtime.subagents(fail_closed=False) as agents:
        hog = await agents.start("hog", "Take the only slot.")
        await settle()
        job = await agents.start("worker", "The task.")
        await settle()
        await job.send("The redirect.", interrupt=True)
        await hog.cancel()
        await job.wait()

    assert [request.user_texts for request in model.requests] == [["The task.", "The redirect."]]


async def test_during_cleanup_an_interrupt_is_busy_and_a_message_queues_in_order(autojump_clock):
    park = Park(cleanup=2)
    runtime, model = worker(call("park"), "Done.", tools=[park.tool])
    async with runtime.subagents() as agents:
        job = await agents.start("worker", "Task.")
        await settle()
        await job.send("Before.")
        await job.send("Redirect.", interrupt=True)
        assert (await job.send("Again.", interrupt=True)).reason == "busy"
        assert (await job.send("After.")).status == "queued"
        await model.received(2)
        assert (trio.current_time(), park.running) == (2, 0)
        await job.wait()

    assert model.requests[1].user_texts == ["Task.", "Before.", "Redirect.", "After."]


async def test_an_interrupt_that_does_not_fit_stops_nothing():
    park = Park()
    runtime, _ = worker(call("park"), tools=[park.tool])
    async with runtime.subagents(fail_closed=False) as agents:
        job = await agents.start("worker", "Task.")
        await settle()
        receipt = await job.send("x" * 40_000, interrupt=True)
        await settle()
        assert (receipt.reason, job.revision, park.running) == ("input_too_large", 0, 1)


async def test_a_cancel_during_a_redirect_means_no_replacement(autojump_clock):
    runtime, model = worker(call("park"), "Done.", tools=[Park(cleanup=2).tool])
    async with runtime.subagents() as agents:
        job = await agents.start("worker", "Task.")
        await settle()
        await job.send("Redirect.", interrupt=True)
        assert await job.cancel()
        with pytest.raises(SubagentCancelled):
            await job.wait()

    assert len(model.requests) == 1


async def test_a_redirect_keeps_the_schema_and_costs_no_start():
    model = ScriptedModel(call("park"), result([1, 2]))
    runtime = scripted(
        Profile("boss", subagents=["worker"], max_agents=1),
        Profile("worker", model=model, tools=[Park().tool]),
    )
    async with runtime.subagents(parent="boss") as agents:
        job = await agents.start("worker", "Task.", output_type=list[int])
        await settle()
        await job.send("Redirect.", interrupt=True)
        done = await job.wait()
        assert await job.wait() is done

    assert (done.output, done.usage.requests) == ([1, 2], 2)


async def test_a_send_at_any_step_of_finishing_is_read_once_or_refused():
    async def send_after(delay):
        runtime, model = worker(lambda request: f"Read {len(request.user_texts)}.")
        async with runtime.subagents() as agents:
            job = await agents.start("worker", "Task.")
            await steps(delay)
            receipt = await job.send("Late.")
            answer = (await job.wait()).output
        if receipt.status == "rejected":
            assert (receipt.reason, answer) == ("task_finished", "Read 1.")
        else:
            assert (model.requests[-1].user_texts, answer) == (["Task.", "Late."], "Read 2.")
        return receipt.status, len(model.requests)

    outcomes = {await send_after(delay) for delay in range(12) for _ in range(4)}
    assert outcomes >= {("queued", 2), ("rejected", 1)}


async def test_late_input_with_no_request_left_fails_the_task():
    sent = trio.Event()

    async def answer(request):
        await sent.wait()
        return "Stale."

    model = ScriptedModel(answer)
    limits = SubagentUsageLimits(request_limit=1)
    async with scripted(Profile("worker", model=model, limits=limits)).subagents() as agents:
        job = await agents.start("worker", "Task.")
        await model.received(1)
        await job.send("Late.")
        sent.set()
        with pytest.raises(BudgetExceeded, match="request_limit=1"):
            await job.wait()


async def test_a_redirect_cancels_descendants_but_keeps_those_that_finished():
    park = Park()
    boss = ScriptedModel(
        [
            call("delegate_task", subagent="quick", task="Hurry."),
            call("delegate_task", subagent="slow", task="Linger."),
        ],
        call("list_subagents"),
        "Done.",
    )
    runtime = scripted(
        Profile("boss", model=boss, subagents=["quick", "slow"]),
        Profile("quick", model=ScriptedModel("The quick answer.")),
        Profile("slow", model=ScriptedModel(call("park")), tools=[park.tool]),
    )
    async with runtime.subagents() as agents:
        job = await agents.start("boss", "Delegate.")
        await settle()
        await job.send("Wrap up.", interrupt=True)
        await job.wait()

    quick, slow, listing = boss.requests[2].results
    assert "The quick answer." in quick.text
    assert slow.is_error and "It had started run_" in slow.text
    assert '"completed"' in listing.text and '"cancelled"' in listing.text
    assert park.running == 0
