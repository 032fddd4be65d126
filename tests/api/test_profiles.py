import pytest
from pydantic_ai.models.function import FunctionModel

from kedi_actors import (
    CapabilityError,
    KediRuntime,
    Profile,
    ProfileError,
    RunBudget,
    SubagentUsageLimits,
)
from kedi_actors.testing import ScriptedAdapter, ScriptedModel
from tests.api.profiles import adapter_without, agent, delegate, ping, scripted, team


def test_an_unknown_child_is_named_with_the_nearest_profile():
    with pytest.raises(ProfileError, match=r"'lead' lists .*'reviwer'.*Did you mean 'reviewer'"):
        scripted(Profile("lead", subagents=["reviwer"]), Profile("reviewer"))


@pytest.mark.parametrize(
    ("graph", "cycle"),
    [({"a": "a"}, "a -> a"), ({"a": "b", "b": "c", "c": "a"}, "a -> b -> c -> a")],
)
def test_a_cycle_is_spelled_out_in_the_direction_of_delegation(graph, cycle):
    with pytest.raises(ProfileError, match=f"{cycle}. Remove one"):
        scripted(*(Profile(name, subagents=[child]) for name, child in graph.items()))


async def test_forward_references_and_shared_children_are_fine():
    runtime = scripted(
        agent("top", "Fine.", subagents=["left", "right"]),
        agent("left", subagents=["leaf"]),
        agent("right", subagents=["leaf"]),
        agent("leaf"),
    )
    assert (await runtime.run("top", "Go.")).output == "Fine."


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"subagents": "reviewer"}, r"Write subagents=\[...\]"),
        ({"subagents": [Profile("reviewer")]}, "write 'reviewer' there"),
        ({"tools": ping}, r"Write tools=\[...\]"),
        ({"instructions": ["Be brief."]}, "instructions must be text"),
        ({"approval": True}, 'approval must be "allow", "deny" or a handler'),
        ({"workflow": "swarm"}, "workflow must be"),
        ({"limits": RunBudget()}, "limits must be SubagentUsageLimits"),
        ({"settings": "hot"}, "settings must be a dict"),
        ({"max_agents": 0}, "'lead': max_agents must be a whole number of at least 1"),
        ({"max_agents": True}, "max_agents must be a whole number"),
        ({"timeout": -1}, "timeout must be a number of seconds above 0"),
        ({"timeout": float("nan")}, "timeout must be a number of seconds above 0"),
    ],
)
def test_a_bad_profile_field_is_named_with_what_it_should_be(options, complaint):
    with pytest.raises(ProfileError, match=complaint):
        Profile("lead", **options)


@pytest.mark.parametrize("name", ["", "two words", "9lives", "a\n", "x" * 65, None])
def test_a_name_that_could_not_label_a_sender_is_refused(name):
    with pytest.raises(ProfileError, match="can't name a profile"):
        Profile(name)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"subagent_timeout": 0}, "subagent_timeout must be"),
        ({"cleanup_timeout": None}, "cleanup_timeout must be"),
        ({"max_concurrent_requests": 0}, "max_concurrent_requests must be"),
        ({"run_budget": 10}, "run_budget must be a RunBudget"),
        ({"subagent_usage_limits": {}}, "must be a SubagentUsageLimits"),
        ({"bridge": "ferry"}, "bridge"),
        ({"adapter": "pydantc"}, "'lead'.*Did you mean 'pydantic'"),
        ({"adapter": "openai:some-model"}, "A model goes in model="),
        ({"adapter": FunctionModel(print)}, "A model goes in model="),
        ({"adapter": ScriptedAdapter}, r"Write ScriptedAdapter\(\)"),
    ],
)
def test_a_bad_runtime_option_is_named_with_what_it_should_be(options, complaint):
    with pytest.raises(ProfileError, match=complaint):
        KediRuntime([Profile("lead")], **options)


@pytest.mark.parametrize(
    ("profiles", "complaint"),
    [
        (Profile("a"), r"Write KediRuntime\(\[Profile"),
        ({"a": Profile("a")}, r"Write KediRuntime\(\[Profile"),
        (["a"], "must hold Profile objects"),
        ([Profile("a"), Profile("a")], "Two profiles are named 'a'"),
        ([Profile("a", output_type=object())], "Profile 'a': .*output_type"),
    ],
)
def test_a_bad_list_of_profiles_is_refused(profiles, complaint):
    with pytest.raises(ProfileError, match=complaint):
        KediRuntime(profiles)


def test_a_profile_is_unmoved_by_later_changes_and_does_not_print_its_settings():
    settings = {"extra_headers": "secret"}
    profile = Profile("a", settings=settings)
    settings.clear()
    assert profile.settings == {"extra_headers": "secret"}
    assert "secret" not in repr(profile)


async def test_a_model_comes_from_the_profile_then_the_adapter_then_the_runtime():
    adapter = ScriptedAdapter(ScriptedModel("adapter"))
    runtime = scripted(
        agent("own", "profile", adapter=adapter),
        Profile("adapted", adapter=adapter),
        Profile("plain"),
        model=ScriptedModel("runtime"),
    )
    answers = [(await runtime.run(name, "Go.")).output for name in ("own", "adapted", "plain")]
    assert answers == ["profile", "adapter", "runtime"]


@pytest.mark.parametrize(
    ("lacks", "options", "need"),
    [
        ("supports_tools", {"tools": [ping]}, "call host tools"),
        ("supports_subagents", {"subagents": ["leaf"]}, "delegate"),
        ("supports_structured_results", {"output_type": int}, "give structured results"),
        ("supports_token_limits", {"limits": SubagentUsageLimits(total_tokens_limit=9)}, "enforce"),
    ],
)
def test_an_adapter_that_cannot_do_what_a_profile_asks_is_refused(lacks, options, need):
    with pytest.raises(CapabilityError, match=f"'a' needs to {need}"):
        scripted(Profile("a", adapter=adapter_without(lacks), **options), Profile("leaf"))


async def test_the_token_limits_for_children_are_asked_only_of_children():
    limits = SubagentUsageLimits(total_tokens_limit=9)
    blind = agent("blind", "Fine.", adapter=adapter_without("supports_token_limits"))
    assert (await scripted(blind, subagent_usage_limits=limits).run("blind", "Go.")).output
    with pytest.raises(CapabilityError, match="'blind' needs to enforce a token limit"):
        team(blind, subagent_usage_limits=limits)


async def test_a_grandchild_without_a_model_is_found_before_the_root_is_asked_anything():
    root = agent("root", delegate("middle"), "Done.", subagents=["middle"])
    runtime = scripted(root, agent("middle", subagents=["leaf"]), Profile("leaf"))
    with pytest.raises(ProfileError, match="'leaf' needs"):
        await runtime.run("root", "Go.")
    assert root.model.requests == []


@pytest.mark.parametrize("adapter", ["pydantic", "direct"])
@pytest.mark.parametrize(
    ("model", "remedy"), [(None, "has no model"), ("openai:some-model", "OPENAI_API_KEY")]
)
async def test_a_missing_model_or_key_is_an_error_and_never_the_stand_in(adapter, model, remedy):
    runtime = KediRuntime([Profile("a")], adapter=adapter, model=model)
    with pytest.raises(ProfileError, match=remedy):
        await runtime.run("a", "Go.")
