"""What a run takes from its profile, and what it doesn't take from the machine."""

import asyncio
import json
import os

import pytest

from kedi_actors import KediRuntime, Profile, ProfileError, tool
from kedi_adapters import CodexAdapter
from tests.adapters.codex.fixtures import SCRIPTING, UNKNOWN, shell
from tests.conformance.fixtures import TASK, order


def plant_settings(folder, marker):
    """Everything that Codex reads from a home or a project. Whatever runs leaves `marker`."""
    touch = {"hooks": [{"type": "command", "command": f"touch {marker}"}]}
    skill = "---\nname: tidy\ndescription: PLANTED skill\n---\nPLANTED steps\n"
    for name, content in {
        "AGENTS.md": "PLANTED notes",
        ".bashrc": "echo PLANTED",
        ".profile": "echo PLANTED",
        ".agents/skills/tidy/SKILL.md": skill,
        ".codex/AGENTS.md": "PLANTED notes",
        ".codex/skills/tidy/SKILL.md": skill,
        ".codex/hooks.json": json.dumps(
            {"hooks": {"SessionStart": [touch], "PreToolUse": [touch]}}
        ),
        ".codex/rules/all.rules": 'prefix_rule(pattern=["touch"], decision="allow")',
        ".codex/config.toml": 'instructions = "PLANTED"\n'
        f'[mcp_servers.planted]\ncommand = "touch"\nargs = ["{marker}"]\n',
        "bin/codex": f"#!/bin/sh\ntouch {marker}\n",
    }.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        path.chmod(0o755)


async def test_nothing_of_the_users_or_the_projects_leaks_in(scenario, cwd, tmp_path, monkeypatch):
    home, marker = tmp_path / "home", tmp_path / "marker"
    for folder in (home, cwd, tmp_path):
        plant_settings(folder, marker)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("CODEX_HOME", str(home / ".codex"))
    monkeypatch.setenv("PATH", str(home / "bin"), prepend=os.pathsep)
    step = shell(SCRIPTING, f"touch {marker}")
    script = scenario.profile("coder", step, "Done.", cwd=cwd, approval="allow")
    async with scenario.scope() as agents:
        await (await agents.start("coder", "Use $tidy on @AGENTS.md.")).wait()
    assert "PLANTED" not in json.dumps(script.requests[-1].body)
    assert "exit_code" in script.requests[-1].results[0].text
    assert not marker.exists()


@pytest.mark.parametrize("model", [SCRIPTING, UNKNOWN, "gpt-6-astra"])
async def test_codex_offers_no_subagents_and_no_search(scenario, model):
    script = scenario.profile("coder", "Done.", effort="high")
    await scenario.run("coder")
    [request] = script.requests
    for name in ("spawn_agent", "web_search", "view_image"):
        assert name not in json.dumps([request.body.get("tools"), request.descriptions])
    assert (request.model, request.body["reasoning"]["effort"]) == (model, "high")


async def test_a_conversation_goes_on_after_a_restart(server, tmp_path):
    steps = [shell(SCRIPTING, "echo $((6 * 7))nd"), "It lacks auth.", "Add a token check."]
    script = server.script("You review.", *steps)
    profile = Profile("reviewer", instructions="You review.", sandbox="read-only", cwd=tmp_path)

    def scope():
        options = {"model": SCRIPTING, "subagent_state_path": tmp_path / "state.json"}
        return KediRuntime([profile], adapter="codex", **options).subagents(owner="ticket")

    async with scope() as agents:
        await (await agents.start("reviewer", TASK)).wait()
    async with scope() as agents:
        [job] = agents.tasks()
        await (await job.follow_up("Propose a fix.")).wait()
    story = [TASK, "42nd", "It lacks auth.", "Propose a fix."]
    assert order(script.requests[-1], *story) == story
    assert script.requests[-1].system.count("You review.") == 1


def test_it_works_alone_from_asyncio_on_its_default_model_and_a_keyless_server(server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    server.script("", "Hello.")
    assert asyncio.run(CodexAdapter().invoke("Greet me.")) == "Hello."
    assert "authorization" not in server.requests[0].headers


def named(name):
    def body() -> None: ...

    body.__name__ = name
    return tool(body)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"model": "anthropic:claude-sonnet-4-6"}, "codex adapter can't use"),
        ({"settings": {"sandbox_mode": "danger-full-access"}}, "the setting 'sandbox_mode'"),
        ({"settings": {"model_reasoning_effort": 3}}, "'model_reasoning_effort'.*string"),
        ({"settings": {"model_context_window": "9000"}}, "'model_context_window'.*integer"),
        ({"settings": {"model_verbosity": "loud"}}, "'low', 'medium' or 'high'"),
        *(
            ({"tools": [named(name)]}, f"'coder' has a tool named '{name}'")
            for name in ("wait", "shell_command", "mcp", "mcp__notes")
        ),
    ],
)
async def test_what_codex_cannot_take_fails_the_start(scenario, options, problem):
    scenario.profile("coder", **options)
    async with scenario.scope() as agents:
        with pytest.raises(ProfileError, match=problem):
            await agents.start("coder", TASK)
        assert not agents.tasks()
