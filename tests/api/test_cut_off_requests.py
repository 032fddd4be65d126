"""What a request is charged when it's stopped before the provider has answered."""

import pytest

from kedi_actors import KediRuntime, Profile, SubagentTimeout, observe_agent_events, tool
from kedi_actors.testing import call, tokens
from tests.api.profiles import agent, forever, scripted
from tests.conformance.backend import CHAT
from tests.model_server import Hold, Reply, Status

LONG = "word " * 4000  # About 5,000 tokens.


@tool(risk="read_only")
async def read() -> str:
    return LONG


async def usage_of(runtime, task, act):
    """What the run "a" had used when it ended."""
    events = []
    async with observe_agent_events(events.append), runtime.subagents(fail_closed=False) as agents:
        await act(await agents.start("a", task))
    return events[-1].usage


async def test_a_cancelled_request_is_charged_for_its_instructions_and_input(server):
    server.script("word", hold := Hold("Never sent."))

    async def cancel(job):
        await hold.reached()
        await job.cancel()

    runtime = KediRuntime([Profile("a", instructions=LONG)], adapter="direct", model=CHAT)
    usage = await usage_of(runtime, LONG, cancel)
    assert usage.input_tokens == pytest.approx(10_000, rel=0.05)
    assert usage.cost_usd == pytest.approx(usage.input_tokens * 0.15 / 1e6)
    assert usage.output_tokens == 0


async def test_a_request_that_the_provider_refuses_is_not_charged(server):
    server.script("Be brief.", Status(429), Reply("Fine.", input_tokens=7))
    runtime = KediRuntime([Profile("a", instructions="Be brief.")], adapter="direct", model=CHAT)
    assert (await runtime.run("a", LONG)).usage.input_tokens == 7


@pytest.mark.parametrize(("reported", "charged"), [(0, 0), (3, 5000)])
async def test_a_local_model_is_charged_at_a_deadline_only_if_it_reports_usage(
    reported, charged, autojump_clock
):
    async def time_out(job):
        with pytest.raises(SubagentTimeout):
            await job.wait()

    profile = agent("a", [call("read"), tokens(reported)], forever, tools=[read], timeout=1)
    usage = await usage_of(scripted(profile), "Go.", time_out)
    assert usage.input_tokens == pytest.approx(charged, rel=0.05)
