import pytest
import trio

from kedi_actors import SubagentFailed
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
