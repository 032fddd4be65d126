"""What `dspy` can't do, and how it treats a caller's own LM and DSPy's settings."""

import os

import dspy
import pytest
from dspy.clients.base_lm import GLOBAL_HISTORY
from dspy.lm15 import Message, Response, Usage

from kedi_actors import ProfileError, Transcript, adapter
from kedi_adapters import DSPyAdapter
from tests.adapters.langchain.test_stories import each_host
from tests.conformance.fixtures import TASK, Scenario, Tools
from tests.model_server import Call, Hold, Reply, Status


def callers_lm(**options):
    url = os.environ["OPENAI_BASE_URL"]
    return dspy.LM("openai/gpt-4o-mini", "chat", api_base=url, api_key="theirs", **options)


@pytest.mark.parametrize("interrupt", [False, True])
async def test_live_input_is_unsupported_and_stops_nothing(scenario, interrupt):
    thinking = Hold("Fine.")
    script = scenario.profile("reviewer", thinking)
    async with scenario.running("reviewer") as job:
        await thinking.reached()
        receipt = await job.send("Be brief.", interrupt=interrupt)
        thinking.release()
        assert (await job.wait()).output == "Fine."
    assert (receipt.status, receipt.reason, len(script.requests)) == ("rejected", "unsupported", 1)


async def test_there_are_no_message_events(scenario):
    scenario.profile(
        "reviewer", Reply("I'll read.", Call("read", path="a")), "Fine.", tools=Tools().all
    )
    async with scenario.running("reviewer") as job:
        await job.wait()
    assert (scenario.events.messages(job), scenario.events.states(job)) == (
        [],
        ["started", "completed"],
    )


async def test_a_parent_is_offered_blocking_delegation_only(scenario):
    scenario.profile("researcher")
    script = scenario.profile("lead", "Fine.", subagents=["researcher"])
    await scenario.run("lead")
    tools = script.requests[0].tools
    assert "background" not in tools["delegate_task"]["properties"]
    assert not {"wait_subagent", "subagent_status", "cancel_subagent"} & set(tools)


async def test_a_callers_lm_keeps_its_settings_but_not_its_cache_or_retries(server):
    lm = callers_lm(seed=1, top_p=0.9)
    scenario = Scenario(server, DSPyAdapter(lm))
    steps = [Status(500, retry_after=0), "First.", "Second."]
    script = scenario.profile("reviewer", *steps, settings={"seed": 2})
    usage = (await scenario.run("reviewer")).usage
    assert (usage.requests, usage.cost_usd > 0) == (2, True)
    assert (await scenario.run("reviewer")).output == "Second."
    request = script.requests[-1]
    assert (request.protocol, request.body["seed"], request.body["top_p"]) == ("chat", 2, 0.9)
    assert request.headers["authorization"] == "Bearer theirs"
    assert (lm.cache, lm.num_retries, lm.kwargs["seed"]) == (True, 3, 1)


@each_host
def test_a_callers_lm_serves_one_event_loop_after_another(server, host):
    server.script("", "First.", "Second.")
    adapter = DSPyAdapter(callers_lm())
    assert [host(lambda: adapter.invoke(TASK)) for _ in range(2)] == ["First.", "Second."]


async def test_dspys_settings_and_history_are_left_alone(scenario):
    before = dict(dspy.settings.config), list(GLOBAL_HISTORY)
    scenario.profile("reviewer", "Fine.")
    await scenario.run("reviewer")
    assert (dict(dspy.settings.config), GLOBAL_HISTORY) == before


async def test_a_setting_that_dspy_cannot_send_is_refused_at_the_start(scenario):
    scenario.profile("reviewer", settings={"temprature": 0})
    with pytest.raises(ProfileError, match="temprature"):
        await scenario.run("reviewer")


async def test_a_custom_engine_works_if_it_can_be_cancelled():
    class Echo:
        async def complete(self, request):
            return Response(
                None, "echo", Message.assistant(request.messages[-1].text), "stop", Usage()
            )

    class Blocking:
        def complete(self, request):
            raise AssertionError

    assert await DSPyAdapter(dspy.BaseLM("echo", async_engine=Echo())).invoke(TASK) == TASK
    with pytest.raises(ProfileError, match="async_engine"):
        await DSPyAdapter(dspy.BaseLM("echo", engine=Blocking())).invoke(TASK)


async def test_a_full_context_is_summarized(scenario):
    summaries = scenario.server.script("You write the notes", "The notes.")
    script = scenario.profile("reviewer", "Fine.", context_window=2000)
    long = adapter.Reply("a " * 1500)
    history = Transcript([each for _ in range(4) for each in (adapter.Input("More."), long)])
    assert (await scenario.run("reviewer", history=history)).usage.requests == 2
    assert "The notes." in script.requests[0].text and not summaries.requests[0].tools
