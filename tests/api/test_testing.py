import pytest

from kedi_actors import KediRuntime, Profile, ProfileError, SubagentFailed
from kedi_actors.testing import Message, ScriptedAdapter, ScriptedModel, call, result, tokens
from tests.api.profiles import agent, echo, ping, scripted


@pytest.mark.parametrize(
    "adapter",
    [ScriptedAdapter(), "direct", "pydantic"],
    ids=lambda each: getattr(each, "name", each),
)
async def test_a_script_plays_the_same_on_every_adapter(adapter):
    model = ScriptedModel(["Looking.", call("ping"), tokens(3, 1)], [result(7), tokens(4, 1)])
    profile = Profile("a", instructions="Be brief.", tools=[ping])
    done = await KediRuntime([profile], adapter=adapter, model=model).run(
        "a", "Go.", output_type=int
    )
    assert (done.output, done.usage.input_tokens, done.usage.output_tokens) == (7, 7, 2)
    request = model.requests[1]
    assert (request.run_id, request.instructions) == (done.run_id, "Be brief.")
    assert list(request.tools) == ["ping"]
    assert request.messages == (
        Message("user", "Go."),
        Message("assistant", "Looking."),
        Message("call", "{}", "ping"),
        Message("result", "pong", "ping"),
    )


async def test_every_conversation_starts_the_script_afresh():
    runtime = scripted(agent("a", "First.", "Second."))
    assert [(await runtime.run("a", "Go.")).output for _ in range(2)] == ["First.", "First."]


async def test_a_script_that_runs_out_says_so():
    with pytest.raises(SubagentFailed, match=r"no step for request 2\. Add one"):
        await scripted(agent("a", call("ping"), tools=[ping])).run("a", "Go.")


async def test_an_assertion_in_a_step_is_the_cause_of_the_failure():
    def check(request):
        assert request.user_texts == ["Stop."]

    with pytest.raises(SubagentFailed) as caught:
        await scripted(agent("a", check)).run("a", "Go.")
    assert isinstance(caught.value.__cause__, AssertionError)


@pytest.mark.parametrize("step", [{"concerns": []}, None, ["Hi.", 3]])
def test_what_is_not_a_step_is_refused_at_once(step):
    with pytest.raises(TypeError, match=r"is not a step\. Use text, call\(\), result\(\)"):
        ScriptedModel(step)


async def test_slips_in_a_script_are_named():
    with pytest.raises(TypeError, match="the name of a tool"):
        call(ping)
    with pytest.raises(ValueError, match="counted from 1"):
        await ScriptedModel().received(0)
    with pytest.raises(ProfileError, match="needs a ScriptedModel"):
        await ScriptedAdapter("openai:some-model").invoke("Go.")


async def test_the_adapter_works_alone():
    assert await ScriptedAdapter(ScriptedModel(echo)).invoke(prompt="Hello.") == "Hello."
    adapter = ScriptedAdapter(ScriptedModel(result({1, 2})))
    assert await adapter.produce(prompt="Count.", output_type=set[int]) == {1, 2}
