import genai_prices
import pytest
from pydantic_ai.models.openai import OpenAIChatModel

from kedi_actors import (
    BudgetExceeded,
    CapabilityError,
    KediRuntime,
    Profile,
    ProfileError,
    RunBudget,
    SubagentUsageLimits,
    tool,
)
from kedi_actors.adapter import Tokens
from kedi_actors.policy.prices import ModelName, cost
from kedi_actors.testing import ScriptedModel, call
from tests.conformance.backend import CHAT, MESSAGES
from tests.model_server import Call, Reply

UNPRICED = "openai-chat:home-made"


def price(model, provider):
    usage = genai_prices.Usage(input_tokens=1000, output_tokens=100)
    return float(genai_prices.calc_price(usage, model, provider_id=provider).total_price)


def reply(part):
    return Reply(part, input_tokens=1000, output_tokens=100)


def team(server, helper_model=MESSAGES, lead_model=CHAT, **options):
    delegate = Call("delegate_task", subagent="helper", task="Help.")
    server.script("lead", reply(delegate), reply("Done."))
    server.script("helper", reply("Helped."))
    lead = Profile("lead", instructions="lead", model=lead_model, subagents=["helper"])
    helper = Profile("helper", instructions="helper", model=helper_model)
    return KediRuntime([lead, helper], adapter="direct", **options)


async def test_a_runs_cost_covers_its_subtree_each_at_its_own_models_price(server):
    done = await team(server, lead_model=OpenAIChatModel("gpt-4o-mini")).run("lead", "Go.")
    expected = 2 * price("gpt-4o-mini", "openai") + price("claude-sonnet-4-6", "anthropic")
    assert done.usage.cost_usd == pytest.approx(expected) and expected > 0


async def test_one_request_with_no_known_price_makes_the_total_unknown(server):
    assert (await team(server, UNPRICED).run("lead", "Go.")).usage.cost_usd is None


async def test_a_cap_stops_the_whole_invocation(server):
    budget = RunBudget(cost_usd=price("claude-sonnet-4-6", "anthropic"))
    with pytest.raises(BudgetExceeded, match="cost_usd="):
        await team(server, run_budget=budget).run("lead", "Go.")
    assert len(server.requests) == 2


async def test_a_cap_on_a_model_with_no_known_price_is_refused_before_any_request(server):
    with pytest.raises(CapabilityError, match="'home-made' has no known price"):
        await team(server, UNPRICED, run_budget=RunBudget(cost_usd=1)).run("lead", "Go.")
    assert server.requests == []


async def test_a_cap_also_binds_what_a_tool_starts_on_another_runtime(server):
    @tool(risk="read_only")
    async def consult():
        await KediRuntime([Profile("a")], adapter="direct", model=UNPRICED).run("a", "Advise.")

    model = ScriptedModel(call("consult"), lambda request: request.results[0].text)
    profile = Profile("lead", adapter="direct", model=model, tools=[consult])
    done = await KediRuntime([profile], run_budget=RunBudget(cost_usd=1)).run("lead", "Go.")
    assert "has no known price" in done.output and done.usage.cost_usd == 0


@pytest.mark.parametrize(
    "cap",
    [
        {"run_budget": RunBudget(cost_usd=1)},
        {"run_budget": RunBudget(total_tokens_limit=10_000)},
        {"subagent_usage_limits": SubagentUsageLimits(output_tokens_limit=10_000)},
    ],
)
async def test_a_cap_fails_a_run_whose_provider_reports_no_usage(server, cap):
    server.script("", Reply("Done.", input_tokens=0, output_tokens=0))
    profiles = [Profile("lead", subagents=["helper"]), Profile("helper")]
    runtime = KediRuntime(profiles, adapter="direct", model=CHAT, **cap)
    async with runtime.subagents(parent="lead") as agents:
        with pytest.raises(BudgetExceeded, match="reported no usage"):
            await (await agents.start("helper", "Go.")).wait()


async def test_with_no_cap_unreported_usage_only_makes_the_cost_unknown(server):
    server.script("", Reply("Done.", input_tokens=0, output_tokens=0))
    done = await KediRuntime([Profile("a")], adapter="direct", model=CHAT).run("a", "Go.")
    assert (done.output, done.usage.cost_usd) == ("Done.", None)


def test_cached_input_is_cheaper_to_read_and_dearer_to_write():
    name = ModelName.parse(MESSAGES)
    uses = [
        {"cache_read": 900},
        {},
        {"cache_write": 900},
        {"cache_write": 900, "cache_write_1h": 900},
    ]
    plain = cost(name, Tokens(1000))
    ratios = [cost(name, Tokens(1000, **use)) / plain for use in uses]
    assert ratios == pytest.approx([0.1 + 0.9 * 0.1, 1, 0.1 + 0.9 * 1.25, 0.1 + 0.9 * 2])


@pytest.mark.parametrize(("tier", "ratio"), [("priority", 2), ("flex", 0.5), ("unheard of", 1)])
def test_a_service_tier_has_its_own_price(tier, ratio):
    name = ModelName.parse("openai:gpt-5")
    standard = cost(name, Tokens(1000, 100))
    assert cost(name, Tokens(1000, 100, service_tier=tier)) == pytest.approx(ratio * standard)


@pytest.mark.parametrize("cap", [0, -1, "5", True, float("nan")])
def test_a_cap_must_be_a_positive_number(cap):
    with pytest.raises(ProfileError, match="cost_usd must be"):
        RunBudget(cost_usd=cap)


@pytest.mark.parametrize(
    "model", [CHAT, MESSAGES, "anthropic:claude-sonnet-4-5", "perplexity:sonar"]
)
@pytest.mark.parametrize("used", [1000, 200_000, 200_001, 900_000])
def test_a_cost_is_what_the_price_list_says_at_any_size(model, used):
    name = ModelName.parse(model)
    usage = genai_prices.Usage(
        input_tokens=used,
        output_tokens=50,
        cache_read_tokens=300,
        cache_write_tokens=200,
        cache_write_1h_tokens=70,
    )
    listed = genai_prices.calc_price(usage, name.model, provider_id=name.provider).total_price

    assert cost(name, Tokens(used, 50, 300, 200, 70)) == float(listed)
