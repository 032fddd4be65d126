import pytest

from kedi_actors import tool
from kedi_actors.testing import call
from tests.api.profiles import agent, delegate, team
from tests.tools.harness import called


async def act(path: str = ""):
    return "ran"


@pytest.mark.parametrize("risk", ["read_only", "mutating", "sensitive"])
@pytest.mark.parametrize("approval", [None, "allow", "deny"])
async def test_a_call_runs_if_allowed_or_if_read_only_under_no_policy(risk, approval):
    outcome = await called(tool(act, risk=risk), approval=approval)
    runs = approval == "allow" or (approval is None and risk == "read_only")
    assert (outcome.text == "ran", outcome.is_error) == (runs, not runs)


async def test_an_undeclared_function_is_mutating_and_its_denial_says_how_to_allow_it():
    outcome = await called(act, approval=None)
    assert "it is mutating" in outcome.text
    assert "Set approval=\"allow\" or a handler on 'a'" in outcome.text


async def test_a_risk_may_depend_on_the_arguments():
    guarded = tool(act, risk=lambda given: "sensitive" if given["path"] == ".env" else "read_only")
    assert (await called(guarded, approval=None)).text == "ran"
    assert "it is sensitive" in (await called(guarded, {"path": ".env"}, approval=None)).text


@pytest.mark.parametrize("risk", [lambda given: "harmless", lambda given: given["typo"]])
async def test_a_call_that_cannot_be_classified_does_not_run(risk):
    assert (await called(tool(act, risk=risk))).is_error


@pytest.mark.parametrize("owner", ["model", "scope"])
@pytest.mark.parametrize(
    ("parent", "child", "objector"),
    [
        ("allow", None, None),
        ("allow", "deny", "worker"),
        ("deny", "allow", "lead"),
        (None, "allow", "lead"),
    ],
)
async def test_a_child_can_narrow_its_parents_policy_but_not_widen_it(
    owner, parent, child, objector
):
    worker = agent("worker", call("act"), "Done.", tools=[act], approval=child)
    runtime, _ = team(worker, steps=[delegate("worker"), "Done."], lead={"approval": parent})
    async with runtime.subagents("lead" if owner == "scope" else None) as agents:
        await (await agents.start("worker" if owner == "scope" else "lead", "Go.")).wait()
    [outcome] = worker.model.requests[1].results
    assert (f"profile {objector!r}" if objector else "ran") in outcome.text
