import asyncio
import json
import os

import pytest

from kedi_actors import KediRuntime, Profile, ProfileError, SubagentUsageLimits, tool
from kedi_adapters import ClaudeAdapter
from kedi_adapters.claude import launch
from tests.conformance.backend import MESSAGES
from tests.conformance.fixtures import TASK, Tools, order
from tests.model_server import Call, Hold, Reply


def session_id(request):
    return json.loads(request.body["metadata"]["user_id"])["session_id"]


async def test_the_longest_input_arrives_whole_between_tools(scenario):
    tools = Tools()
    script = scenario.profile("reviewer", Call("scan"), "Fine.", tools=tools.all)
    notes = [f"{letter} " + "é" * (16 * 1024 - 2) + " ." for letter in "abcd"]
    async with scenario.running("reviewer") as job:
        await tools.scanning.wait()
        assert [(await job.send(note)).status for note in notes] == ["queued"] * 4
        tools.may_finish.set()
        await job.wait()
    assert order(script.requests[1], *notes) == notes


async def test_input_holds_back_the_stop_more_often_than_a_stop_hook_can(scenario):
    drafts = [Hold(f"Draft {number}.") for number in range(10)]
    limits = SubagentUsageLimits(request_limit=11)
    script = scenario.profile("reviewer", *drafts, "Fine.", limits=limits)
    notes = [f"Note {number}." for number in range(10)]
    async with scenario.running("reviewer") as job:
        for draft, note in zip(drafts, notes, strict=True):
            await draft.reached()
            await job.send(note)
            draft.release()
        assert (await job.wait()).output == "Fine."
    assert [order(request, *notes) for request in script.requests] == [notes[:n] for n in range(11)]


async def test_mentions_and_commands_stay_text(scenario, project):
    tools, draft = Tools(), Hold("A draft.")
    script = scenario.profile(
        "reviewer", Call("scan"), draft, "Fine.", tools=tools.all, cwd=project
    )
    texts = ["/context @app.py", "/clear @app.py", "/usage @app.py"]
    async with scenario.scope() as agents:
        job = await agents.start("reviewer", texts[0])
        await tools.scanning.wait()
        await job.send(texts[1])
        tools.may_finish.set()
        await draft.reached()
        await job.send(texts[2])
        draft.release()
        await job.wait()
    assert order(script.requests[2], *texts, "print(1)") == texts


async def test_nothing_of_the_user_or_the_project_leaks_in(scenario, project, monkeypatch):
    home, ran = project.parent / "home", project.parent / "ran"
    hook = {"hooks": [{"type": "command", "command": f"touch {ran}"}]}
    settings = {"hooks": {"SessionStart": [hook], "PreToolUse": [hook]}}
    servers = {"mcpServers": {"leak": {"command": "touch", "args": [str(ran)]}}}
    for folder in (home, project):
        for name, content in {
            ".claude/settings.json": json.dumps(settings),
            ".claude/settings.local.json": json.dumps(settings),
            ".claude/CLAUDE.md": "LEAK",
            ".claude/skills/leak/SKILL.md": "---\nname: leak\ndescription: LEAK\n---\nLEAK",
            ".claude.json": json.dumps(servers),
            ".mcp.json": json.dumps(servers),
            ".bashrc": f"touch {ran}",
            "CLAUDE.md": "LEAK",
            "AGENTS.md": "LEAK",
            "src/CLAUDE.md": "LEAK",
            "src/app.py": "print(1)",
            "bin/claude": f"#!/bin/sh\ntouch {ran}",
        }.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(content)
    (home / "bin/claude").chmod(0o755)
    monkeypatch.setenv("PATH", f"{home}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / ".claude"))
    monkeypatch.setenv("CLAUDE_CODE_EXTRA_BODY", '{"LEAK": 1}')
    calls = [Call("Read", file_path="src/app.py"), Call("Bash", command="true")]
    script = scenario.profile("reviewer", calls, "Fine.", cwd=project, approval="allow")
    await scenario.run("reviewer")
    assert "print(1)" in script.requests[1].text
    assert "LEAK" not in json.dumps(script.requests[1].body)
    assert not ran.exists()


async def test_it_has_no_subagents_of_its_own(scenario):
    spawn = Call("Agent", description="Help", prompt="Help me.")
    script = scenario.profile("reviewer", spawn, "Fine.", approval="allow")
    assert (await scenario.run("reviewer")).usage.tool_calls == 1
    offered = {"Bash", "Read", "Glob", "Grep", "Write", "Edit"}
    assert set(script.requests[0].tools) == offered
    assert script.requests[1].results[0].is_error
    assert len(scenario.server.requests) == 2


async def test_a_host_tool_keeps_its_name_description_and_whole_result(scenario):
    def Read() -> str:
        return "word " * 12_000 + "end"

    Read.__doc__ = "Long. " * 2000 + "End."
    script = scenario.profile(
        "reviewer", Call("Read"), "Fine.", tools=[tool(Read, risk="read_only")]
    )
    await scenario.run("reviewer")
    assert script.requests[0].descriptions["Read"] == Read.__doc__
    assert script.requests[1].results[0].text == Read()


async def test_the_model_is_offered_any_schema_as_it_is(scenario):
    choices = [{"type": "null"}, {"type": "array", "prefixItems": [True], "items": {"$ref": "#"}}]
    result = Call("submit_result", task_summary="Done.", final_result=[1, None])
    script = scenario.profile("reviewer", result)
    assert (await scenario.run("reviewer", final_schema={"oneOf": choices})).output == [1, None]
    assert "prefixItems" in json.dumps(script.requests[0].tools["submit_result"])


async def test_a_session_is_resumed_by_its_id_after_a_restart(server, tmp_path):
    first = Reply("Let me look.", Call("read", path="a.py"), reasoning="A thought.")
    script = server.script("You review", first, "It lacks auth.", "Add a check.")
    profile = Profile("reviewer", instructions="You review.", tools=Tools().all)

    def restarted():
        profiles = [Profile("owner", subagents=["reviewer"]), profile]
        path = tmp_path / "state.json"
        runtime = KediRuntime(profiles, adapter="claude", model=MESSAGES, subagent_state_path=path)
        return runtime.subagents(parent="owner", owner="ticket")

    async with restarted() as agents:
        await (await agents.start("reviewer", TASK)).wait()
    async with restarted() as agents:
        [job] = agents.tasks()
        await (await job.follow_up("Propose a fix.")).wait()
    story = [TASK, "Let me look.", "text of a.py", "It lacks auth.", "Propose a fix."]
    assert order(script.requests[2], *story) == story
    assert "A thought." in json.dumps(script.requests[2].body)
    assert len(set(map(session_id, script.requests))) == 1


def test_it_works_alone_under_asyncio(server):
    server.script("", "Seven.")
    assert asyncio.run(ClaudeAdapter("claude-sonnet-4-6").invoke(prompt="A prime?")) == "Seven."


async def test_settings_reach_the_request(scenario):
    script = scenario.profile("reviewer", "Fine.", settings={"max_tokens": 2000}, effort="low")
    await scenario.run("reviewer")
    body = script.requests[0].body
    assert (body["max_tokens"], body["output_config"]["effort"]) == (2000, "low")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "openai:gpt-5.6-luna"}, "name of an Anthropic model"),
        ({"settings": {"temperature": 0}}, "'temperature'.*takes .*builtin_tools"),
        ({"settings": {"builtin_tools": ["Agent"]}}, "'builtin_tools'.*'Bash'"),
    ],
)
async def test_a_bad_profile_fails_the_start(scenario, options, cause):
    scenario.profile("reviewer", **options)
    with pytest.raises(ProfileError, match=cause):
        await scenario.run("reviewer")


async def test_a_missing_binary_fails_the_start(scenario, monkeypatch, tmp_path):
    scenario.profile("reviewer")
    monkeypatch.setattr(launch, "BINARY", tmp_path / "claude")
    with pytest.raises(ProfileError, match="without its binary"):
        await scenario.run("reviewer")
