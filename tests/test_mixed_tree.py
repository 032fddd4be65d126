"""Four SDKs in one tree, each the real one, against the model server."""

import asyncio
import re
import runpy
import sys

import pytest
import trio

from kedi_actors import (
    AgentEventChannel,
    AgentMessageEvent,
    AgentRunStateEvent,
    BudgetExceeded,
    KediRuntime,
    Profile,
    RunBudget,
    observe_agent_events,
)
from kedi_actors.testing.offline import OfflineModel
from tests.conformance.backend import MESSAGES, RESPONSES
from tests.conformance.fixtures import order
from tests.model_server import Call, Hold
from tests.test_examples import ROOT

EXAMPLE = ROOT / "docs/examples/mixed_tree.py"
TEAM = {"writer": "langchain", "reviewer": "claude", "tester": "codex"}
REDIRECT = "Look at the restores instead."


@pytest.mark.parametrize(
    ("host", "redirected"),
    [(trio.run, "tester"), (lambda main: asyncio.run(main()), "reviewer")],
    ids=["trio", "asyncio"],
)
def test_a_coordinator_redirects_one_child_while_the_others_go_on(server, host, redirected):
    working = {name: Hold(f"The {name}'s first try.") for name in TEAM}
    scripts = {name: server.script(f"the {name}.", working[name], "Again.") for name in TEAM}

    def run_ids(request):
        found = (re.search(r"run_\w{12}", result.text)[0] for result in request.results)
        return dict(zip(TEAM, found, strict=False))

    def redirect(request):
        task_id = run_ids(request)[redirected]
        return Call("send_subagent_input", task_id=task_id, message=REDIRECT, interrupt=True)

    def collect(request):
        return [Call("wait_subagent", run_id=run_id) for run_id in run_ids(request).values()]

    deciding = Hold(redirect)
    starts = [Call("delegate_task", subagent=name, task="Begin.", background=True) for name in TEAM]
    lead = server.script("You lead.", starts, deciding, collect, "Release it.")
    runtime = KediRuntime(
        [
            Profile("owner", subagents=["lead"]),
            Profile("lead", adapter="pydantic", instructions="You lead.", subagents=list(TEAM)),
            Profile("writer", adapter="langchain", instructions="Be the writer."),
            Profile("reviewer", adapter="claude", instructions="Be the reviewer.", model=MESSAGES),
            Profile("tester", adapter="codex", instructions="Be the tester."),
        ],
        model=RESPONSES,
        run_budget=RunBudget(request_limit=8),  # Four of its own, one a child, one to redirect.
    )

    async def main():
        channel = AgentEventChannel()
        async with observe_agent_events(channel), runtime.subagents(parent="owner") as agents:
            job = await agents.start("lead", "Prepare the release.")
            for hold in working.values():
                await hold.reached()
            deciding.release()
            await working[redirected].abandoned()
            await scripts[redirected].received(2)
            for hold in working.values():
                hold.release()
            result = await job.wait()
            with pytest.raises(BudgetExceeded, match="request_limit=8"):
                await (await agents.start("lead", "One more.")).wait()
        return result, [event async for event in channel]

    result, events = host(main)

    assert (result.output, result.usage.requests, len(server.requests)) == ("Release it.", 8, 8)
    assert order(scripts[redirected].requests[1], "Begin.", REDIRECT) == ["Begin.", REDIRECT]
    for name, adapter in TEAM.items():
        own = [e for e in events if e.parent_run_id == result.run_id and e.subagent == name]
        answer = "Again." if name == redirected else f"The {name}'s first try."
        states = [e.state for e in own if isinstance(e, AgentRunStateEvent)]
        [final] = [e for e in own if isinstance(e, AgentMessageEvent)]
        assert states == ["started", "completed"]
        assert (final.adapter, final.content) == (adapter, answer)
        assert final.revision == (name == redirected)
        assert answer in lead.requests[-1].text


def test_the_example_runs_offline_and_says_so(monkeypatch, capsys):
    async def slow_to_review(model, request):
        """The stand-in's own pause is too short for a busy machine to redirect it."""
        if "security concern" in request.instructions and "Change" not in str(request.messages):
            await trio.sleep_forever()
        return await respond(model, request)

    respond = OfflineModel.respond
    monkeypatch.setattr(OfflineModel, "respond", slow_to_review)
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE)])

    runpy.run_path(str(EXAMPLE), run_name="__main__")

    printed = capsys.readouterr().out
    assert printed.startswith("offline is a stand-in")
    assert re.search(r"reviewer +claude +revision 1  final: .*Change of scope", printed)
    assert printed.count("revision 0  completed") == 3


def test_the_example_runs_on_the_real_sdks(server, monkeypatch, capsys):
    def review(request):
        return "Sizes are unchecked." if "Change of scope" in request.text else Hold()

    lead = server.script("Call ask_the_team", Call("ask_the_team"), "Hold the release.")
    server.script("release note", "Photos are here.")
    server.script("security concern", review)
    server.script("Plan the tests", "Try a huge file.")
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), "--models", RESPONSES, MESSAGES])

    runpy.run_path(str(EXAMPLE), run_name="__main__")

    reports = ["Photos are here.", "Sizes are unchecked.", "Try a huge file."]
    assert order(lead.requests[1], *reports) == reports
    printed = capsys.readouterr().out
    assert "reviewer    claude    revision 1  final: 'Sizes are unchecked.'" in printed
    assert printed.endswith("The tree used 6 of its 20 requests.\n")
