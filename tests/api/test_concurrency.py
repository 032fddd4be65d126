import random

import pytest
import trio

from kedi_actors import SubagentFailed, SubagentTimeout, tool
from kedi_actors.testing import call
from tests.api.profiles import after, agent, delegate, forever, scripted


async def test_three_parents_with_two_children_each_finish_on_two_request_slots(autojump_clock):
    in_flight = []

    def takes_a_second(step):
        async def respond(request):
            in_flight.append(runtime.statistics().requests_in_flight)
            await trio.sleep(1)
            return step

        return respond

    steps = map(takes_a_second, [[delegate("child")] * 2, "Done."])
    runtime = scripted(
        agent("parent", *steps, subagents=["child"]),
        agent("child", takes_a_second("Hi.")),
        max_concurrent_requests=2,
    )
    async with runtime.subagents() as agents:
        jobs = [await agents.start("parent", "Go.") for _ in range(3)]
        assert [(await job.wait()).usage.requests for job in jobs] == [4, 4, 4]
    assert max(in_flight) == 2
    assert trio.current_time() in (6, 7)


async def test_a_slot_comes_back_however_its_request_ends(autojump_clock):
    stuck = agent("stuck", forever)
    runtime = scripted(
        stuck, agent("broken", OSError()), agent("fine", "Hi."), max_concurrent_requests=1
    )
    async with runtime.subagents(fail_closed=False) as agents:
        holder = await agents.start("stuck", "Go.")
        await stuck.model.received(1)
        await holder.send("Turn.", interrupt=True)
        await stuck.model.received(2)
        await (await agents.start("stuck", "Go.")).cancel()
        await holder.cancel()
    with pytest.raises(SubagentFailed):
        await runtime.run("broken", "Go.")
    with trio.fail_after(1):
        assert (await runtime.run("fine", "Go.")).output == "Hi."


@pytest.mark.parametrize(("slots", "seconds"), [(None, 1), (1, 4)])
async def test_the_slots_are_shared_by_every_scope_of_a_runtime(slots, seconds, autojump_clock):
    runtime = scripted(agent("a", after(1, "Hi.")), max_concurrent_requests=slots)
    async with trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(runtime.run, "a", "Go.")
    assert trio.current_time() == seconds


@pytest.mark.parametrize("tool_seconds", [0, 1, 10])
@pytest.mark.parametrize("jitter", [0, 0.5])
async def test_500_tasks_behind_8_slots_all_meet_their_deadline(
    tool_seconds, jitter, autojump_clock
):
    dice = random.Random(1)

    async def about(seconds):
        await trio.sleep(seconds * dice.uniform(1 - jitter, 1 + jitter))

    @tool(risk="read_only")
    async def work():
        await about(tool_seconds)

    async def step(request):
        await about(1)
        return call("work") if len(request.results) < 3 else "Done."

    alone = 4 + 3 * tool_seconds
    runtime = scripted(agent("a", step, tools=[work], timeout=3 * alone), max_concurrent_requests=8)
    async with runtime.subagents() as agents:
        jobs = [await agents.start("a", "Go.") for _ in range(500)]
        assert {(await job.wait()).output for job in jobs} == {"Done."}
    assert trio.current_time() < 500 * 4 / 8 + 3 * alone  # No slot stood idle.


async def test_a_descendant_is_served_before_a_task_that_is_younger_than_its_root(autojump_clock):
    served = []

    def logged(step):
        async def respond(request):
            served.append(request.user_texts[0])
            await trio.sleep(1)
            return step

        return respond

    runtime = scripted(
        agent("parent", logged(delegate("leaf", "child")), "Done.", subagents=["leaf"]),
        agent("leaf", logged("Hi.")),
        max_concurrent_requests=1,
    )
    async with runtime.subagents() as agents:
        jobs = [await agents.start("parent", "root")]
        await trio.sleep(0.5)
        jobs += [await agents.start("leaf", name) for name in "abc"]
        for job in jobs:
            await job.wait()
    assert served.index("child") < served.index("b") < served.index("c")


async def test_a_deadline_begins_with_the_first_slot_even_after_redirects(autojump_clock):
    runtime = scripted(
        agent("slow", after(100, "Hi.")), agent("a", forever, timeout=5), max_concurrent_requests=1
    )
    async with runtime.subagents(fail_closed=False) as agents:
        await agents.start("slow", "Go.")
        await trio.sleep(1)
        job = await agents.start("a", "Go.")
        for _ in range(3):
            await trio.sleep(10)
            await job.send("Turn.", interrupt=True)
        with pytest.raises(SubagentTimeout):
            await job.wait()
    assert trio.current_time() == 105


async def test_cancelling_waiting_tasks_loses_no_slot(autojump_clock):
    runtime = scripted(agent("a", after(1, "Hi.")), max_concurrent_requests=1)
    async with runtime.subagents(fail_closed=False) as agents:
        jobs = [await agents.start("a", "Go.") for _ in range(20)]
        await trio.sleep(0.5)
        async with trio.open_nursery() as nursery:
            for job in jobs[:-2]:
                nursery.start_soon(job.cancel)
        for job in jobs[-2:]:
            await job.wait()
    assert trio.current_time() == 2.5
