"""Input that is accepted while a request is held back goes out with that request."""

import pytest

from kedi_actors import KediRuntime, Profile
from kedi_adapters import DirectAdapter, PydanticAdapter
from tests.actors.tools import settle
from tests.conformance.backend import CHAT
from tests.model_server import Hold, Status

pytestmark = pytest.mark.parametrize("kind", [DirectAdapter, PydanticAdapter])


async def test_input_sent_while_waiting_for_a_slot(kind, server):
    hold = Hold(then="Done.")
    server.script("hog", hold)
    script = server.script("waiter", "Done.")
    profiles = [Profile(name, instructions=name) for name in ("hog", "waiter")]
    runtime = KediRuntime(profiles, adapter=kind(CHAT), max_concurrent_requests=1)
    async with runtime.subagents(fail_closed=False) as agents:
        await agents.start("hog", "Take the only slot.")
        await hold.reached()
        job = await agents.start("waiter", "Deploy.")
        while not runtime.statistics().requests_waiting:
            await settle()
        await job.send("Not yet.")
        hold.release()
        await job.wait()

    assert [request.user_texts for request in script.requests] == [["Deploy.\n\nNot yet."]]


async def test_input_sent_before_a_retry(kind, server):
    hold = Hold(then=Status(429, retry_after=0))
    script = server.script("", hold, "Done.")
    async with KediRuntime([Profile("a")], adapter=kind(CHAT)).subagents() as agents:
        job = await agents.start("a", "Deploy.")
        await hold.reached()
        await job.send("Not yet.")
        hold.release()
        assert (await job.wait()).usage.requests == 2

    assert script.requests[1].user_texts == ["Deploy.\n\nNot yet."]
