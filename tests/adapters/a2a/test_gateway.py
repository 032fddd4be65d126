"""An agent behind a gateway that now and then answers in its place."""

import json
import re

import pytest
from starlette.responses import Response

from kedi_actors import SubagentFailed
from kedi_adapters.a2a import remote_task
from kedi_adapters.a2a.timestamps import without_timestamp
from tests.database.workers import until
from tests.model_server import Hold


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(remote_task, "RETRY_SECONDS", [0.001] * len(remote_task.RETRY_SECONDS))


@pytest.fixture(params=["JSONRPC", "HTTP+JSON"])
def agent(serve, streaming, request):
    """Its gateway answers each request with the next of `statuses`, or for None passes it on."""

    async def gate(app, scope, receive, send):
        status = agent.statuses.pop(0) if agent.statuses else None
        await (Response(status_code=status) if status else app)(scope, receive, send)

    agent = serve(streaming=streaming, binding=request.param)
    agent.gate, agent.statuses = gate, []
    return agent


@pytest.mark.parametrize("streaming", [False])
async def test_a_poll_that_fails_does_not_cost_the_task(scenario, agent):
    agent.statuses = [None, None, 503, 429]  # The card and the message get through.
    scenario.profile("reviewer", thinking := Hold("Fine."))
    async with scenario.running("reviewer") as job:
        await until(lambda: not agent.statuses)
        thinking.release()
        result = await job.wait()
    assert (result.output, result.usage.requests) == ("Fine.", 1)


async def test_a_cancel_that_fails_is_sent_again(scenario, agent):
    thinking = Hold()
    scenario.profile("reviewer", thinking)
    async with scenario.scope(fail_closed=False) as agents:
        job = await agents.start("reviewer", "Review it.")
        await thinking.reached()
        agent.statuses = [503]
        await job.cancel()
    assert (job.status, len(agent.cancelled.values)) == ("cancelled", 1)


@pytest.mark.parametrize(("status", "may_run"), [(503, False), (504, True)])
async def test_a_message_is_sent_once_and_reported_if_it_may_have_arrived(
    scenario, agent, status, may_run
):
    agent.statuses = [None, status]
    scenario.profile("reviewer")
    with pytest.raises(SubagentFailed, match=str(status)) as failure:
        await scenario.run("reviewer")
    assert ("may still be running" in str(failure.value), len(agent.headers)) == (may_run, 2)


async def test_timestamps_need_no_zone(scenario, agent):
    stripped = []

    async def gate(app, scope, receive, send):
        async def without_zones(message):
            body, count = re.subn(rb'(:\d\d\.\d+)Z"', rb'\1" ', message.get("body", b""))
            stripped.append(count)
            await send(message | {"body": body} if count else message)

        await app(scope, receive, without_zones)

    agent.gate = gate
    scenario.profile("reviewer", "Fine.")
    assert (await scenario.run("reviewer")).output == "Fine."
    assert any(stripped)


def test_a_timestamp_in_an_agents_data_is_kept():
    data = {"status": {"timestamp": "2026-01-02T03:04:05"}}
    task = {"artifacts": [{"parts": [{"data": data}]}]}
    sent = json.dumps({"result": {"task": task | data}}).encode()
    assert json.loads(without_timestamp(sent)) == {"result": {"task": task | {"status": {}}}}


@pytest.mark.parametrize("streaming", [True])
async def test_an_answer_that_the_stream_leaves_out_is_fetched(scenario, agent):
    withheld = []

    async def gate(app, scope, receive, send):
        async def without_artifacts(message):
            if b"artifactUpdate" in message.get("body", b""):
                withheld.append(message)
            else:
                await send(message)

        await app(scope, receive, without_artifacts)

    agent.gate = gate
    scenario.profile("reviewer", "Fine.")
    assert (await scenario.run("reviewer")).output == "Fine."
    assert withheld
