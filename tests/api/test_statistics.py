import attrs
import trio
import trio.testing

from kedi_actors.testing import tokens
from tests.api.profiles import agent, delegate, forever, team


async def test_statistics_show_the_live_tree_and_what_each_task_waits_on():
    steps = [[delegate("worker"), delegate("worker"), tokens(7)]]
    runtime, _ = team(agent("worker", forever), steps=steps, max_concurrent_requests=1)
    async with runtime.subagents(fail_closed=False) as agents:
        job = await agents.start("lead", "Go.")
        await trio.testing.wait_all_tasks_blocked()
        await job.send("For later.")
        now = runtime.statistics()
        assert await trio.to_thread.run_sync(runtime.statistics) == now
    lead, *workers = now.tasks
    assert (lead.run_id, lead.parent_run_id, lead.subagent) == (job.run_id, None, "lead")
    assert (lead.status, lead.waiting_on) == ("running", "tool delegate_task")
    assert (lead.pending_messages, lead.usage.requests, lead.usage.input_tokens) == (1, 2, 7)
    assert {worker.parent_run_id for worker in workers} == {job.run_id}
    assert {worker.waiting_on for worker in workers} == {"model", "request slot"}
    assert (now.requests_in_flight, now.requests_waiting) == (1, 1)
    assert attrs.astuple(runtime.statistics()) == ((), 0, 0, ())
