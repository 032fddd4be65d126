import pytest

from kedi_actors.testing import call
from tests.api.profiles import agent, echo, forever, scripted


def every_use_of(run_id):
    return [
        call("subagent_status", run_id=run_id),
        call("wait_subagent", run_id=run_id),
        call("cancel_subagent", run_id=run_id),
        call("continue_subagent", run_id=run_id, task="Work for me."),
        call("read_subagent_result", run_id=run_id),
        call("send_subagent_input", task_id=run_id, message="Stop.", interrupt=True),
    ]


@pytest.mark.parametrize("whose", ["sibling", "another invocation"])
@pytest.mark.parametrize(("step", "status"), [(forever, "running"), (echo, "completed")])
async def test_an_id_that_is_not_ones_own_child_is_not_authorized(whose, step, status):
    worker = agent("worker", step)
    nosy = agent("nosy", lambda r: every_use_of(r.user_texts[0]), "Done.", subagents=["worker"])
    runtime = scripted(agent("lead", subagents=["worker", "nosy"]), worker, nosy)
    async with runtime.subagents("lead", fail_closed=False) as agents:
        target = await agents.start("worker", "Go.")
        await (target.wait() if status == "completed" else worker.model.received(1))
        if whose == "sibling":
            await (await agents.start("nosy", target.run_id)).wait()
        else:
            await runtime.run("nosy", target.run_id)
        assert (target.status, target.revision) == (status, 0)
    assert ["not_authorized" in each.text for each in nosy.model.requests[1].results] == [True] * 6
    assert len(worker.model.requests) == 1
