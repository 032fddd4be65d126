import attrs
import pytest

from kedi_actors import (
    BudgetExceeded,
    KediRuntime,
    Profile,
    ProfileError,
    RunBudget,
    SubagentUsageLimits,
)
from kedi_actors.testing import call, tokens
from tests.api.profiles import agent, delegate, ping, scripted, team


def restless(calls=1, spent=(), **options):
    return agent("worker", lambda request: [call("ping")] * calls + [tokens(*spent)], **options)


async def run_as_child(worker, **options):
    async with team(worker, **options)[0].subagents("lead") as agents:
        return await (await agents.start("worker", "Go.")).wait()


@pytest.mark.parametrize(
    ("calls", "limit", "requests"), [(1, "request_limit=8", 8), (4, "tool_calls_limit=16", 5)]
)
async def test_a_child_has_eight_requests_and_sixteen_tool_calls(calls, limit, requests):
    worker = restless(calls, tools=[ping])
    with pytest.raises(BudgetExceeded, match=f"{limit}.*subagent_usage_limits"):
        await run_as_child(worker)
    assert len(worker.model.requests) == requests


@pytest.mark.parametrize(
    ("calls", "limit", "requests"), [(1, "request_limit=50", 50), (10, "tool_calls_limit=100", 11)]
)
async def test_a_root_keeps_its_own_defaults_under_a_token_cap(calls, limit, requests):
    worker = restless(calls, tools=[ping], limits=SubagentUsageLimits(total_tokens_limit=1000))
    for_children = SubagentUsageLimits(request_limit=1)
    with pytest.raises(BudgetExceeded, match=f"{limit}.*Raise it in the profile's limits, or"):
        await scripted(worker, subagent_usage_limits=for_children).run("worker", "Go.")
    assert len(worker.model.requests) == requests


async def test_a_roots_limits_can_be_raised_above_a_childs_hard_caps():
    limits = SubagentUsageLimits(request_limit=60, tool_calls_limit=500)
    worker = restless(2, tools=[ping], limits=limits)
    with pytest.raises(BudgetExceeded, match=r"SubagentUsageLimits\(request_limit=60\).*Raise it"):
        await scripted(worker).run("worker", "Go.")
    assert len(worker.model.requests) == 60


@pytest.mark.parametrize("where", ["profile", "runtime"])
async def test_a_childs_limits_are_lowered_to_the_hard_caps_with_a_warning(where):
    limits = SubagentUsageLimits(request_limit=60, tool_calls_limit=500)
    worker = restless(tools=[ping], limits=limits if where == "profile" else None)
    with pytest.warns(UserWarning, match="above the hard cap") as caught:
        runtime = KediRuntime(
            [agent("lead", subagents=["worker"]), worker],
            subagent_usage_limits=limits if where == "runtime" else None,
        )
    assert [warning.filename for warning in caught] == [__file__] * 2
    async with runtime.subagents("lead") as agents:
        with pytest.raises(BudgetExceeded, match=r"request_limit=50.*That is the hard cap"):
            await (await agents.start("worker", "Go.")).wait()


@pytest.mark.parametrize(
    ("profile", "limit", "requests"),
    [
        ({"request_limit": 12}, "total_tokens_limit=40", 4),
        ({"total_tokens_limit": 500}, "request_limit=10", 10),
        ({"total_tokens_limit": None}, "request_limit=10", 10),
        ({"total_tokens_limit": None, "request_limit": 8}, "request_limit=8", 8),
        ({"total_tokens_limit": None, "request_limit": None}, "tool_calls_limit=16", 17),
    ],
)
async def test_limits_merge_field_by_field(profile, limit, requests):
    worker = restless(spent=(10,), tools=[ping], limits=SubagentUsageLimits(**profile))
    shared = SubagentUsageLimits(request_limit=10, total_tokens_limit=40)
    with pytest.raises(BudgetExceeded, match=limit):
        await run_as_child(worker, subagent_usage_limits=shared)
    assert len(worker.model.requests) == requests


def test_a_field_that_is_left_out_reads_as_a_childs_default():
    limits = SubagentUsageLimits()
    assert (limits.request_limit, limits.tool_calls_limit, limits.total_tokens_limit) == (
        8,
        16,
        None,
    )


async def test_a_profiles_limit_may_be_higher_than_the_runtimes():
    worker = restless(tools=[ping], limits=SubagentUsageLimits(request_limit=3))
    with pytest.raises(BudgetExceeded, match="request_limit=3"):
        await run_as_child(worker, subagent_usage_limits=SubagentUsageLimits(request_limit=1))


async def test_a_batch_that_does_not_fit_starts_no_call():
    ran = []

    async def ping():
        ran.append(True)

    worker = restless(17, tools=[ping])
    with pytest.raises(BudgetExceeded):
        await run_as_child(worker, lead={"approval": "allow"})
    assert ran == []


@pytest.mark.parametrize(
    ("name", "limit", "requests"),
    [("input_tokens_limit", 20, 2), ("output_tokens_limit", 12, 3), ("total_tokens_limit", 14, 1)],
)
async def test_tokens_are_checked_before_a_request_and_after_a_response(name, limit, requests):
    worker = restless(spent=(10, 5), tools=[ping])
    with pytest.raises(BudgetExceeded, match=f"{name}={limit}"):
        await run_as_child(worker, subagent_usage_limits=SubagentUsageLimits(**{name: limit}))
    assert len(worker.model.requests) == requests


async def test_a_final_answer_may_use_its_tokens_up_but_not_go_over():
    limits = SubagentUsageLimits(total_tokens_limit=10)
    assert await run_as_child(agent("worker", ["Hi.", tokens(5, 5)], limits=limits))
    with pytest.raises(BudgetExceeded):
        await run_as_child(agent("worker", ["Hi.", tokens(5, 6)], limits=limits))


async def test_tokens_have_no_limit_unless_one_is_set():
    done = await run_as_child(agent("worker", ["Hi.", tokens(5_000_000)]))
    assert done.usage.input_tokens == 5_000_000


def test_a_value_above_a_hard_cap_is_clamped_with_a_warning_at_the_callers_line():
    with pytest.warns(UserWarning, match="above the hard cap") as caught:
        limits = SubagentUsageLimits(50, 100, *[2_000_000] * 3)
        profile = Profile("a", max_agents=101)
    assert attrs.astuple(limits)[2:5] == (1_000_000,) * 3
    assert profile.max_agents == 100
    assert [warning.filename for warning in caught] == [__file__] * 4


@pytest.mark.parametrize("kind", [SubagentUsageLimits, RunBudget])
@pytest.mark.parametrize("value", [0, -1, 1.5, "8", True])
def test_a_limit_must_be_a_positive_whole_number(kind, value):
    with pytest.raises(ProfileError, match="request_limit must be a whole number of at least 1"):
        kind(request_limit=value)


async def test_usage_covers_a_run_and_its_descendants():
    worker = agent("worker", call("ping"), ["Hi.", tokens(10, 1)], tools=[ping])
    runtime, _ = team(worker, steps=[[delegate("worker")] * 2, ["Done.", tokens(100, 5)]])
    assert attrs.astuple((await runtime.run("lead", "Go.")).usage) == (6, 4, 120, 7, 0)


@pytest.mark.parametrize(
    ("budget", "completed"),
    [(RunBudget(request_limit=10), 5), (RunBudget(tool_calls_limit=3), 3)],
)
async def test_children_side_by_side_cannot_overshoot_a_run_budget(budget, completed):
    runtime, _ = team(agent("worker", call("ping"), "Hi.", tools=[ping]), run_budget=budget)
    for _ in range(2):  # Each invocation has all of it.
        async with runtime.subagents("lead", fail_closed=False) as agents:
            jobs = [await agents.start("worker", "Go.") for _ in range(5)]
            statuses = [job.status async for job in agents.as_completed(jobs)]
            assert statuses.count("completed") == completed
            with pytest.raises(BudgetExceeded, match=r"RunBudget.*run_budget"):
                await (await agents.start("worker", "Go.")).wait()


async def test_a_run_budget_counts_the_tokens_of_the_root_and_its_children():
    runtime, lead = team(
        agent("worker", ["Hi.", tokens(60)]),
        steps=[[delegate("worker"), tokens(40)], "Done."],
        run_budget=RunBudget(total_tokens_limit=100),
    )
    with pytest.raises(BudgetExceeded, match=r"RunBudget\(total_tokens_limit=100\)"):
        await runtime.run("lead", "Go.")
    assert len(lead.requests) == 1
