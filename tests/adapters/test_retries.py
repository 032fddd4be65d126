import email.utils
import time

import pytest
from pydantic_ai.exceptions import ModelHTTPError

from kedi_actors import BudgetExceeded, SubagentFailed, SubagentUsageLimits
from kedi_actors.adapter import ProviderError
from kedi_actors.loop import retries
from tests.conformance.backend import CHAT, MESSAGES, RESPONSES
from tests.conformance.fixtures import DELIVERED, TASK, Scenario, order
from tests.model_server import Hold, Status


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE_SECONDS", 0.001)


def pause(status, headers=None, failures=1, message="Failed.", **rest):
    return retries.pause(ProviderError(message, status, headers, **rest), failures)


def test_pauses_double_until_the_fourth_failure():
    for failures, longest in [(1, 0.5), (2, 1), (3, 2)]:
        assert 0.75 * longest <= pause(500, failures=failures) <= longest
    assert pause(500, failures=4) is None


def test_a_rate_limit_is_waited_out_for_about_a_minute_with_jitter():
    totals = {sum(pause(429, failures=n) for n in range(1, 6)) for _ in range(20)}
    assert len(totals) > 1 and all(54 <= total <= 72 for total in totals)
    assert pause(429, failures=6) is None


@pytest.mark.parametrize(
    ("status", "passes"),
    [(each, True) for each in (None, 408, 409, 429, 500, 529)]
    + [(each, False) for each in (400, 401, 404, 422)],
)
def test_what_the_official_clients_retry_is_retried_unless_the_provider_objects(status, passes):
    assert (pause(status) is not None) is passes
    assert pause(status, {"X-Should-Retry": "true"}) is not None
    assert pause(status, {"X-Should-Retry": "false"}) is None


def test_an_adapters_word_and_a_spent_quota_overrule_the_status():
    assert pause(400, retry=True) is not None
    assert pause(503, {"x-should-retry": "true"}, retry=False) is None
    assert pause(429, message="code: insufficient_quota") is None


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"retry-after": "0.25"}, 0.25),
        ({"retry-after": "60"}, 60),
        ({"retry-after": "-1"}, 0),
        ({"retry-after": "61"}, None),
        ({"retry-after": "inf"}, None),
        ({"retry-after-ms": "1500", "retry-after": "3600"}, 1.5),
        ({"retry-after-ms": "soon", "retry-after": "2"}, 2),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"retry-after": "Wed, 21 Oct 2099 07:28:00 GMT"}, None),
    ],
    ids=str,
)
def test_a_pause_that_the_provider_asks_for_is_kept_up_to_a_minute(headers, seconds):
    assert pause(429, headers) == seconds


def test_a_date_to_retry_at_is_counted_from_now(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1e9)
    assert pause(503, {"retry-after": email.utils.formatdate(1e9 + 30, usegmt=True)}) == 30


@pytest.mark.parametrize("written", ["", "soon", "nan", "Wed, 21 Oct 99999 07:28:00 GMT"])
def test_a_pause_that_cannot_be_read_is_ignored(written):
    assert 0.375 <= pause(503, {"retry-after": written}) <= 0.5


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
