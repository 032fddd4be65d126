"""How `direct` and `pydantic` find, check and keep a profile's model."""

import asyncio
import subprocess
import sys

import pytest
import trio
from pydantic_ai.models import infer_model

from kedi_actors import KediRuntime, Profile, ProfileError, SubagentFailed
from kedi_actors.testing import ScriptedModel, call, result, tokens
from kedi_adapters import DirectAdapter, PydanticAdapter
from kedi_adapters.pydantic import models
from tests.conformance.backend import CHAT, MESSAGES, RESPONSES, TRIO_ASYNCIO
from tests.conformance.fixtures import TASK, Scenario, Tools
from tests.model_server import Call


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (MESSAGES, 'Set the `ANTHROPIC_API_KEY`.*use the model "offline"'),
        ("nowhere:gpt", 'Unknown model.*"provider:model"'),
        ("gpt-4o", 'Unknown model.*"provider:model"'),
        ("openai:", '"provider:model"'),
        ("groq:qwen", r"pip install .pydantic-ai-slim\[groq\]"),
        (None, "has no model. Give it"),
        (7, "the model 7.*Give it"),
    ],
)
async def test_a_model_that_cannot_be_used_is_refused_and_costs_no_start(
    server, adapter, model, message, monkeypatch
):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setitem(sys.modules, "groq", None)
    profiles = [
        Profile("owner", subagents=["broken", "sound"], max_agents=1),
        Profile("broken", model=model),
        Profile("sound", model=ScriptedModel("Fine.")),
    ]
    async with KediRuntime(profiles, adapter=adapter.name).subagents("owner") as agents:
        with pytest.raises(ProfileError, match=f"'broken'.*{message}") as refusal:
            await agents.start("broken", TASK)
        assert (await (await agents.start("sound", TASK)).wait()).output == "Fine."
    assert "Agent('test')" not in str(refusal.value)
    assert not server.requests


@pytest.mark.parametrize("host", [trio.run, lambda main: asyncio.run(main())], ids=["trio", "aio"])
def test_a_model_object_serves_one_loop_and_a_model_name_serves_any(server, adapter, host):
    script = server.script("", lambda request: "Fine.")
    by_object, by_name = adapter(infer_model(CHAT)), adapter(CHAT)

    async def first():
        assert [await each.invoke(TASK) for each in (by_object, by_object, by_name)] == [
            "Fine."
        ] * 3

    async def second():
        assert await by_name.invoke(TASK) == "Fine."
        with pytest.raises(ProfileError, match=r"another event loop.*name the model by string"):
            await by_object.invoke(TASK)

    host(first)
    host(second)
    assert len(script.requests) == 4


async def test_the_two_adapters_cannot_share_a_model_object(server):
    server.script("", "Fine.")
    model = infer_model(CHAT)
    await DirectAdapter(model).invoke(TASK)
    with pytest.raises(ProfileError, match="another event loop"):
        await PydanticAdapter(model).invoke(TASK)


async def test_runs_that_start_together_share_one_client(server, adapter, monkeypatch):
    built = []
    monkeypatch.setattr(models, "infer_model", lambda name: built.append(name) or infer_model(name))
    server.script("", lambda request: "Fine.")
    async with trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(adapter(CHAT).invoke, TASK)
    assert built == [CHAT]


async def test_an_adapter_works_alone(server, adapter):
    script = server.script("", "Paris.", Call("submit_result", task_summary="", final_result=[2]))
    alone = adapter(RESPONSES)
    assert await alone.invoke(prompt="The capital of France?") == "Paris."
    assert await alone.produce(prompt="The even primes?", output_type=list[int]) == [2]
    assert [list(request.tools) for request in script.requests] == [[], ["submit_result"]]


async def test_a_profiles_settings_reach_the_request_over_the_models_own(server, adapter):
    model = infer_model(CHAT)
    model = type(model)("gpt-4o-mini", provider=model.provider, settings={"seed": 1, "top_p": 0.9})
    scenario = Scenario(server, adapter(model))
    settings = {"temperature": 0.25, "seed": 2, "extra_headers": {"X-Team": "review"}}
    script = scenario.profile("reviewer", "Fine.", settings=settings)
    await scenario.run("reviewer")
    [request] = script.requests
    assert [request.body[name] for name in ("temperature", "seed", "top_p")] == [0.25, 2, 0.9]
    assert request.headers["x-team"] == "review"


async def test_a_thinking_model_can_give_a_structured_result(server, adapter):
    scenario = Scenario(server, adapter(MESSAGES))
    settings = {"anthropic_thinking": {"type": "enabled", "budget_tokens": 1024}}
    answer = Call("submit_result", task_summary="Done.", final_result=1)
    script = scenario.profile("reviewer", answer, settings=settings)
    assert (await scenario.run("reviewer", output_type=int)).output == 1
    assert script.requests[0].body["tool_choice"]["type"] == "auto"  # Or the provider refuses it.


async def test_a_scripted_model_plays_through_the_adapter(adapter):
    model = ScriptedModel([call("read", path="a.py"), call("shred"), tokens(7, 3)], result([1]))
    profile = Profile("reviewer", instructions="Be kind.", tools=Tools().all)
    runtime = KediRuntime([profile], adapter=adapter.name, model=model)
    outcome = await runtime.run("reviewer", TASK, output_type=list[int])
    assert (outcome.output, outcome.usage.input_tokens) == ([1], 7)
    request = model.requests[1]
    assert (request.instructions, request.user_texts) == ("Be kind.", [TASK])
    assert [(r.tool_name, r.is_error) for r in request.results] == [
        ("read", False),
        ("shred", True),
    ]


async def test_what_a_scripted_model_raises_is_the_cause_of_the_failure(adapter):
    error = OSError("out of ink")
    with pytest.raises(SubagentFailed) as failure:
        await adapter(ScriptedModel(error)).invoke(TASK)
    assert failure.value.__cause__ is error


async def test_the_offline_model_says_what_it_is_and_what_it_received(adapter):
    [answer, *_] = await adapter("offline").produce(TASK, list[str])
    assert "stand-in" in answer
    assert TASK in answer


PROGRAM = f"""
import asyncio, gc, sys, trio
from kedi_actors import KediRuntime, Profile
import kedi_adapters

assert "pydantic_ai" not in sys.modules

async def main(bridge):
    for adapter in ("direct", "pydantic"):
        runtime = KediRuntime([Profile("a")], adapter=adapter, model={CHAT!r}, bridge=bridge)
        print((await runtime.run("a", "Hello.")).output)

asyncio.run(main("auto"))
trio.run(main, "thread")
trio.run(main, {TRIO_ASYNCIO!r})
gc.collect()
"""


def test_a_program_closes_its_clients_and_prints_nothing_of_its_own(server):
    server.script("", lambda request: "Hi.")
    command = [sys.executable, "-W", "error", "-c", PROGRAM]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "Hi.\n" * 6, "")
