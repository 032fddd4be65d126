"""A conversation that the first release stored goes on, whole, on the adapter that wrote it."""

from kedi_actors import KediRuntime, Profile
from tests.conformance.backend import RESPONSES
from tests.conformance.fixtures import TASK, Tools, order
from tests.store.records import VERSION_1, copy_of_version_1


def stored_by(backend):
    name = backend.adapter.name
    if name == "codex":
        return "codex-known" if backend.model == RESPONSES else "codex-unknown"
    names = name, f"{name}-{backend.wire}", "direct-chat"
    return next(each for each in names if (VERSION_1 / f"{each}.json").exists())


async def test_a_follow_up_sends_all_of_a_version_1_history(backend, scenario, tmp_path):
    path = copy_of_version_1(name := stored_by(backend), tmp_path / "state" / "runs.json")
    script = scenario.server.script("You are the reviewer.", "Goodbye.")
    tools = Tools().all if backend.adapter.capabilities.supports_tools else []
    profiles = [
        Profile("lead", adapter="direct", subagents=["reviewer"]),
        Profile("reviewer", instructions="You are the reviewer.", tools=tools),
    ]
    runtime = KediRuntime(
        profiles, adapter=scenario.adapter, bridge=backend.bridge, subagent_state_path=path
    )
    async with runtime.subagents("lead", owner="ticket-7") as agents:
        done = await (await agents.tasks()[-1].follow_up("That is all.")).wait()

    work = [] if name in ("a2a", "acp") else ["text of a.txt", "Now the scan.", "text of b.txt"]
    story = [TASK, *work, "żółw", "How many files?", "Counted.", "Nothing else.", "That is all."]
    assert done.output == "Goodbye."
    assert list(dict.fromkeys(order(script.requests[0], *story))) == story
