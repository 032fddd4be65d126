import asyncio
import threading

import pytest
import trio.testing
from a2a.utils.errors import TaskNotCancelableError
from starlette.responses import Response

from kedi_actors import CleanupTimeout, SubagentFailed
from tests.conformance.fixtures import TASK
from tests.model_server import Hold
from tests.model_server.arrivals import Arrivals

pytestmark = pytest.mark.parametrize("streaming", [True, False], ids=["stream", "poll"])


@pytest.fixture
def unnamed(agent):
    """The agent has the message, and names its task only once `unnamed.go` is set."""
    arrived = Arrivals()
    arrived.go = threading.Event()

    async def work(context, task):
        arrived.append(context.task_id)
        await asyncio.to_thread(arrived.go.wait)
        await agent.begin(context, task)
        await asyncio.Event().wait()

    agent.work = work
    yield arrived
    arrived.go.set()


@pytest.mark.parametrize("how", ["cancel", "deadline", "exit"])
async def test_a_stop_that_lands_before_the_task_is_named_still_reaches_it(
    scenario, agent, unnamed, clock, how
):
    async def name_it_once_stopped():
        await trio.testing.wait_all_tasks_blocked()
        assert job.status == "running"
        unnamed.go.set()

    scenario.profile("reviewer", timeout=100)
    async with trio.open_nursery() as nursery, scenario.scope(fail_closed=False) as agents:
        job = await agents.start("reviewer", TASK)
        task_id = await unnamed.nth(1)
        nursery.start_soon(name_it_once_stopped)
        if how == "cancel":
            await job.cancel()
        elif how == "deadline":
            clock.jump(100)
            await anext(agents.as_completed([job]))
    assert job.status == ("timed_out" if how == "deadline" else "cancelled")
    assert agent.cancelled.values == [task_id]


async def test_a_task_that_is_never_named_is_reported(scenario, unnamed):
    scenario.profile("reviewer")
    async with scenario.scope(cleanup_timeout=0.05) as agents:
        job = await agents.start("reviewer", TASK)
        await unnamed.nth(1)
        await job.cancel()
        with pytest.raises(CleanupTimeout, match="wasn't confirmed"):
            await job.wait()


async def test_a_cancel_that_the_agent_refuses_is_reported(scenario, agent):
    async def refuse(app, scope, receive, send):
        request = await receive()
        if b"CancelTask" in request["body"]:
            error = f'{{"code": -32002, "message": "{TaskNotCancelableError.message}"}}'
            await Response(f'{{"jsonrpc": "2.0", "error": {error}}}')(scope, receive, send)
            return
        pending = [request]

        async def again():
            return pending.pop() if pending else await receive()

        await app(scope, again, send)

    agent.gate, thinking = refuse, Hold()
    scenario.profile("reviewer", thinking)
    async with scenario.running("reviewer") as job:
        await thinking.reached()
        await job.cancel()
        with pytest.raises(CleanupTimeout, match=r"native stop.*TaskNotCancelableError"):
            await job.wait()


async def test_a_task_that_is_given_up_on_but_cannot_be_cancelled_is_reported(scenario, agent):
    async def work(context, task):
        await agent.begin(context, task)
        await task.requires_input()

    async def on_cancel(task):
        raise RuntimeError("No.")

    agent.work, agent.on_cancel = work, on_cancel
    scenario.profile("reviewer")
    with pytest.raises(SubagentFailed, match=r"needs more input.*may still be running"):
        await scenario.run("reviewer")


async def test_live_input_is_unsupported_and_stops_nothing(scenario, agent):
    thinking = Hold("Fine.")
    scenario.profile("reviewer", thinking)
    async with scenario.running("reviewer") as job:
        await thinking.reached()
        for interrupt in (False, True):
            assert (await job.send("More.", interrupt=interrupt)).reason == "unsupported"
        thinking.release()
        assert (await job.wait()).output == "Fine."
    assert not agent.cancelled.values
