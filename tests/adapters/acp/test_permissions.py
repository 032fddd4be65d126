import json

import pytest
import trio

from kedi_actors import AgentToolEvent, ApprovalDecision, SubagentFailed, observe_agent_events
from tests.conformance.fixtures import TASK
from tests.model_server import Call


def choices(script):
    return [json.loads(result.text) for result in script.requests[-1].results]


async def test_with_no_policy_only_reads_inside_the_cwd_are_allowed(scenario, tmp_path):
    calls = [Call("use", kind="read", path="a.py"), Call("use", kind="read", path="../a.py")]
    script = scenario.profile("reviewer", [*calls, Call("use", kind="edit")], "Done.", cwd=tmp_path)
    await scenario.run("reviewer")
    assert choices(script) == ["allow_once", "reject_once", "reject_once"]


async def test_a_handler_sees_each_call_with_the_risk_of_its_kind(scenario):
    risks = {
        **dict.fromkeys(["read", "search", "think"], "read_only"),
        **dict.fromkeys(["edit", "move", "delete"], "mutating"),
        **dict.fromkeys(["execute", "fetch", "switch_mode", "other", None], "sensitive"),
    }
    asked = []

    def handler(request):
        asked.append(request)
        return ApprovalDecision.allow()

    scenario.profile(
        "reviewer", [Call("use", kind=kind) for kind in risks], "Done.", approval=handler
    )
    async with scenario.scope() as agents:
        result = await (await agents.start("reviewer", TASK)).wait()
    assert {request.arguments.get("kind"): request.risk for request in asked} == risks
    assert asked[0].tool_name == "read"
    assert asked[0].arguments == {"title": "A call", "kind": "read", "raw_input": {"n": 1}}
    assert (result.usage.requests, result.usage.tool_calls) == (1, len(risks))


async def test_a_denial_and_an_edit_are_both_rejections(scenario):
    decisions = [ApprovalDecision.deny("No."), ApprovalDecision.edit({}), ApprovalDecision.allow()]
    calls, events = [Call("use", kind="edit")] * 3, []
    script = scenario.profile("reviewer", calls, "Done.", approval=lambda request: decisions.pop(0))
    async with observe_agent_events(events.append, tools=True):
        await scenario.run("reviewer")
    assert choices(script) == ["reject_once", "reject_once", "allow_once"]
    states = [event.state for event in events if isinstance(event, AgentToolEvent)]
    assert states == ["started", "failed", "started", "failed", "started", "completed"]


async def test_an_always_option_is_never_chosen(scenario):
    calls = [
        Call("use", kind="read", offers=["allow_always", "reject_once"]),
        Call("use", kind="read", offers=["allow_always", "reject_always"]),
    ]
    script = scenario.profile("reviewer", calls, "Done.", approval="allow")
    await scenario.run("reviewer")
    assert choices(script) == ["reject_once", "cancelled"]


async def test_no_approval_allows_a_change_outside_the_cwd(scenario, tmp_path):
    (cwd := tmp_path / "project").mkdir()
    (cwd / "link").symlink_to(tmp_path)
    paths = [str(cwd / "a.py"), str(tmp_path / "a.py"), "../a.py", "link/a.py", "~/a.py"]
    calls = [Call("use", kind="edit", path=path) for path in paths]
    script = scenario.profile("reviewer", calls, "Done.", approval="allow", cwd=cwd)
    await scenario.run("reviewer")
    assert choices(script) == ["allow_once", *["reject_once"] * 4]


async def test_a_cancel_does_not_wait_for_a_handler_that_is_still_deciding(scenario):
    deciding = trio.Event()

    async def handler(request):
        deciding.set()
        await trio.sleep_forever()

    scenario.profile(
        "reviewer", Call("use", kind="edit"), lambda request: "Late.", approval=handler
    )
    async with scenario.scope(fail_closed=False) as agents:
        job = await agents.start("reviewer", TASK)
        await deciding.wait()
        await job.cancel()
    assert job.status == "cancelled"


@pytest.mark.parametrize(
    ("path", "last", "reason"),
    [
        ("a.py", " ", "Not today"),
        ("a.py", Call("stop", reason="cancelled"), "Not today"),
        ("../a.py", " ", "outside its cwd"),
    ],
)
async def test_a_turn_that_ends_on_a_denial_reports_it(scenario, tmp_path, path, last, reason):
    steps = ["Writing.", Call("use", kind="edit", path=path)], last
    denial = ApprovalDecision.deny("Not today.")
    scenario.profile("reviewer", *steps, cwd=tmp_path, approval=lambda request: denial)
    with pytest.raises(SubagentFailed, match=f'denied the call "A call".*{reason}'):
        await scenario.run("reviewer")
