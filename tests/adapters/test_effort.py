"""A profile's `effort`, as providers receive it. Claude's and Codex's are in their own folders."""

import pytest

from kedi_actors import CapabilityError, KediRuntime, Profile, ProfileError
from kedi_adapters import A2AAdapter, ACPAdapter
from tests.conformance.backend import CHAT, MESSAGES, RESPONSES
from tests.model_server import Call

ON_MODELS = ["direct", "pydantic", "langchain", "dspy"]


async def ask(adapter, model, **options):
    profile = Profile("a", instructions="Count.", output_type=int, effort="low", **options)
    return await KediRuntime([profile], adapter=adapter, model=model).run("a", "How many?")


async def sent(server, adapter, model, **options):
    script = server.script("Count.", Call("submit_result", task_summary="Done.", final_result=7))
    assert (await ask(adapter, model, **options)).output == 7
    return script.requests[0].body


@pytest.mark.parametrize("adapter", ON_MODELS)
async def test_an_effort_reaches_openai(server, adapter):
    assert (await sent(server, adapter, RESPONSES))["reasoning"]["effort"] == "low"
    chat = "openai-chat:gpt-5.2"  # Later ones take no tools here while they reason.
    assert (await sent(server, adapter, chat))["reasoning_effort"] == "low"


@pytest.mark.parametrize("adapter", ON_MODELS)
async def test_an_effort_reaches_anthropic_which_is_then_forced_to_make_no_call(server, adapter):
    body = await sent(server, adapter, MESSAGES)
    assert body["output_config"]["effort"] == "low"
    assert body.get("tool_choice", {"type": "auto"})["type"] == "auto"


@pytest.mark.parametrize(("adapter", "key"), [("direct", "thinking"), ("dspy", "reasoning_effort")])
async def test_the_adapters_own_setting_wins(server, adapter, key):
    body = await sent(server, adapter, RESPONSES, settings={key: "high"})
    assert body["reasoning"]["effort"] == "high"


@pytest.mark.parametrize("adapter", ON_MODELS)
async def test_a_stand_in_takes_an_effort(adapter):
    assert isinstance((await ask(adapter, "offline")).output, int)


async def test_an_effort_that_pydantic_ai_would_drop_is_refused(server):
    with pytest.raises(ProfileError, match=r"has an effort, but .* none for 'gpt-4o-mini'"):
        await ask("direct", CHAT)


@pytest.mark.parametrize("remote", [A2AAdapter("http://agent.invalid"), ACPAdapter("agent")])
def test_an_adapter_with_no_effort_is_refused_by_name(remote):
    with pytest.raises(CapabilityError, match=f"reasoning effort, which the {remote.name} adapter"):
        KediRuntime([Profile("a", adapter=remote, effort="low")])


def test_an_unknown_level_is_refused_with_the_known_ones():
    with pytest.raises(ProfileError, match=r"effort must be one of minimal, low, .*, not 'hard'"):
        Profile("a", effort="hard")
