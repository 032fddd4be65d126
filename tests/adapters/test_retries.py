import time

import pytest
from pydantic_ai.exceptions import ModelHTTPError

from kedi_actors import BudgetExceeded, SubagentFailed, SubagentUsageLimits
from kedi_actors.loop import retries
from tests.conformance.backend import CHAT, MESSAGES, RESPONSES
from tests.conformance.fixtures import DELIVERED, TASK, Scenario, order
from tests.model_server import Hold, Status


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE_SECONDS", 0.001)


def test_pauses_double_until_the_fourth_failure():
    for failures, longest in [(1, 0.5), (2, 1), (3, 2)]:
        assert 0.75 * longest <= retries.pause(failures, None) <= longest
    assert retries.pause(4, None) is None


@pytest.mark.parametrize("model", [CHAT, RESPONSES, MESSAGES])
async def test_every_try_is_counted_because_the_provider_makes_none_of_its_own(
    server, adapter, model, short_pauses
):
    scenario = Scenario(server, adapter(model))
    steps = [Status(429), Status(500), Status(529), "Fine."]
    script = scenario.profile("reviewer", *steps, settings={"max_retries": 5})
    async with scenario.running("reviewer") as job:
        assert (await job.wait()).usage.requests == 4
    assert [request.user_texts for request in script.requests] == [[TASK]] * 4
    assert scenario.events.inputs(job) == [DELIVERED]


@pytest.mark.parametrize(
    ("status", "tries"), [(Status(503), 4), (Status(401), 1), (Status(429, retry_after=3600), 1)]
)
async def test_a_lasting_error_fails_the_run(scenario, status, tries, short_pauses):
    script = scenario.profile("reviewer", lambda request: status)
    with pytest.raises(SubagentFailed, match=str(status.code)) as failure:
        await scenario.run("reviewer")
    assert isinstance(failure.value.__cause__, ModelHTTPError)
    assert len(script.requests) == tries


async def test_a_dropped_connection_is_tried_again(scenario, short_pauses):
    scenario.profile("reviewer", HangUp(), "Fine.")
    assert (await scenario.run("reviewer")).usage.requests == 2


class HangUp(Hold):
    def park(self, *args):
        raise ConnectionAbortedError


async def test_no_try_comes_before_retry_after(scenario, short_pauses):
    times = []

    def timed(step):
        return lambda request: times.append(time.monotonic()) or step

    scenario.profile("reviewer", timed(Status(429, retry_after=1)), timed("Fine."))
    await scenario.run("reviewer")
    assert times[1] - times[0] >= 1


async def test_tries_stop_at_the_request_limit(scenario, short_pauses):
    limits = SubagentUsageLimits(request_limit=2)
    script = scenario.profile("reviewer", lambda request: Status(500), limits=limits)
    with pytest.raises(BudgetExceeded, match="request_limit=2"):
        await scenario.run("reviewer")
    assert len(script.requests) == 2


async def test_a_pause_holds_no_slot_and_ends_at_an_interrupt(scenario):
    script = scenario.profile("reviewer", Status(429, retry_after=60), "Fine.", timeout=30)
    scenario.profile("writer", "A note.")
    async with scenario.scope(max_concurrent_requests=1) as agents:
        job = await agents.start("reviewer", TASK)
        await script.received(1)
        await (await agents.start("writer", "Write a note.")).wait()
        await job.send("Be brief.", interrupt=True)
        assert (await job.wait()).usage.requests == 2
    assert order(script.requests[1], TASK, "Be brief.") == [TASK, "Be brief."]
