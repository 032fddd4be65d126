"""What an agent with a model and tools of its own can't be held to is refused beforehand."""

import pytest

from kedi_actors import (
    CapabilityError,
    KediRuntime,
    Profile,
    ProgramError,
    RunBudget,
    compile_program,
    tool,
)
from kedi_actors import SubagentUsageLimits as Limits
from kedi_actors.testing import ScriptedModel, call
from kedi_adapters import A2AAdapter, ACPAdapter


@pytest.fixture(
    params=[A2AAdapter("https://agent.invalid"), ACPAdapter("agent")], ids=["a2a", "acp"]
)
def foreign(request):
    return request.param


def build(foreign, child=None, parent=None, **options):
    lead = Profile("lead", subagents=["reviewer"], **parent or {})
    reviewer = Profile("reviewer", adapter=foreign, **child or {})
    return KediRuntime([lead, reviewer], model="offline", **options)


@pytest.mark.parametrize(
    ("options", "what"),
    [
        ({"child": {"limits": Limits(tool_calls_limit=16)}}, "tool_calls_limit"),
        ({"subagent_usage_limits": Limits(tool_calls_limit=3)}, "tool_calls_limit"),
        ({"run_budget": RunBudget(tool_calls_limit=3)}, "tool_calls_limit"),
        ({"child": {"limits": Limits(output_tokens_limit=9)}}, "token limit"),
        ({"run_budget": RunBudget(total_tokens_limit=9)}, "token limit"),
        ({"child": {"sandbox": "workspace-write"}}, "sandbox"),
        ({"child": {"model": "offline"}}, "choose a model"),
        ({"child": {"settings": {"temperature": 0}}}, "settings"),
    ],
)
def test_what_it_cannot_honour_is_refused_as_the_runtime_is_built(foreign, options, what):
    with pytest.raises(CapabilityError, match=f"'reviewer'.*{what}.*{foreign.name} adapter"):
        build(foreign, **options)


@pytest.mark.parametrize("limits", [None, Limits(request_limit=2), Limits(tool_calls_limit=None)])
def test_a_default_limit_and_full_access_ask_nothing_of_it(foreign, limits):
    child = {"limits": limits, "sandbox": "danger-full-access"}
    assert isinstance(build(foreign, child, run_budget=RunBudget(request_limit=5)), KediRuntime)


async def test_an_inherited_sandbox_refuses_the_start(foreign):
    runtime = build(foreign, parent={"sandbox": "read-only"})
    async with runtime.subagents(parent="lead") as agents:
        with pytest.raises(CapabilityError, match="sandbox 'read-only'"):
            await agents.start("reviewer", "Review it.")
        assert not agents.tasks()


async def test_so_does_the_budget_of_a_run_whose_tool_calls_it(foreign):
    @tool(risk="read_only")
    async def consult() -> str:
        with pytest.raises(CapabilityError, match="tool_calls_limit"):
            await foreign.invoke("Review it.")
        return "Refused."

    model = ScriptedModel(call("consult"), lambda request: request.messages[-1].text)
    budget = RunBudget(tool_calls_limit=5)
    runtime = KediRuntime([Profile("lead", tools=[consult])], model=model, run_budget=budget)
    assert (await runtime.run("lead", "Ask.")).output == "Refused."


@pytest.mark.parametrize("options", [{}, {"model": "offline"}])
def test_a_program_names_it_from_its_globals_and_keeps_shared_models_from_it(foreign, options):
    source = "> model: offline\n> profile: reviewer:\n    > adapter: outsider\n"

    program = compile_program(source, runtime_globals={"outsider": foreign}, **options)

    assert program._profiles["reviewer"].backend is foreign
    with pytest.raises(ProgramError, match="choose a model"):
        compile_program(f"{source}    > model: offline\n", runtime_globals={"outsider": foreign})
