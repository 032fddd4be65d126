"""The ceiling binds Codex's own shell and patch tools."""

import re
import shlex
import shutil
import tempfile
from pathlib import Path

import pytest

from kedi_actors import (
    ApprovalDecision,
    BudgetExceeded,
    ProfileError,
    SubagentFailed,
    SubagentUsageLimits,
)
from kedi_adapters import toolchains
from kedi_adapters.codex import config, hook
from tests.adapters.codex.fixtures import (
    SCRIPTING,
    UNKNOWN,
    app_server,
    both_routes,
    new_file,
    patch,
    shell,
)
from tests.adapters.harnesses.fixtures import names
from tests.model_server import Hold


@both_routes
async def test_with_no_policy_a_command_is_denied(scenario, model, cwd):
    requests = scenario.profile("coder", shell(model, "touch a"), "No.", cwd=cwd).requests
    await scenario.run("coder")
    assert "exec_command was denied: it is mutating" in requests[1].results[0].text
    assert names(cwd) == []


@pytest.mark.parametrize(
    ("level", "risk"),
    [
        ("read-only", "read_only"),
        ("workspace-write", "mutating"),
        ("danger-full-access", "sensitive"),
    ],
)
async def test_no_approval_lets_a_call_write_past_the_ceiling(scenario, cwd, tmp_path, level, risk):
    (outside := tmp_path / "outside").mkdir()
    (cwd / "link").symlink_to(outside)
    asked = []

    def allow(request):
        asked.append((request.tool_name, request.risk))
        return ApprovalDecision.allow()

    with tempfile.TemporaryDirectory(dir="/tmp") as in_tmp:
        steps = [
            shell(SCRIPTING, f"touch a ../outside/a link/b {in_tmp}/a"),
            shell(SCRIPTING, "touch c", workdir=str(outside)),
            shell(SCRIPTING, f"touch {outside}/d", sandbox_permissions="require_escalated"),
            *map(patch, ["b", "../outside/e", "link/f", f"{in_tmp}/b"]),
        ]
        scenario.profile("coder", *steps, "Done.", cwd=cwd, sandbox=level, approval=allow)
        result = await scenario.run("coder")
        assert names(outside) == names(Path(in_tmp)) == []
    assert names(cwd) == (["link"] if level == "read-only" else ["a", "b", "link"])
    assert asked == [("exec_command", risk)] * 3 + [("apply_patch", "mutating")] * 4
    assert result.usage.tool_calls == 7


async def test_an_edit_changes_the_call_and_never_the_sandbox(scenario, cwd, tmp_path):
    edits = [
        {"cmd": "touch edited ../escaped"},
        {"patch": new_file("patched")},
        {"patch": new_file(tmp_path / "escaped")},
        {"workdir": str(tmp_path)},
    ]

    def edit(request):
        return ApprovalDecision.edit(request.arguments | edits.pop(0))

    touch = shell(SCRIPTING, "touch a")
    steps = [touch, patch("b"), patch("c"), touch, "Done."]
    requests = scenario.profile("coder", *steps, cwd=cwd, approval=edit).requests
    await scenario.run("coder")
    assert (names(cwd), names(tmp_path)) == (["edited", "patched"], ["project"])
    assert re.match("An approval changed this call.*touch edited", requests[1].results[0].text)
    assert requests[2].results[1].text.startswith("An approval changed this call")
    assert "may edit only its cmd" in requests[-1].results[-1].text


@pytest.mark.parametrize("model", [UNKNOWN])
async def test_commands_stop_exactly_at_the_tool_limit(scenario, model, cwd):
    limits = SubagentUsageLimits(tool_calls_limit=2)
    step = shell(model, "echo ran >> log")
    scenario.profile("coder", lambda request: step, cwd=cwd, approval="allow", limits=limits)
    with pytest.raises(BudgetExceeded, match="tool_calls_limit=2"):
        await scenario.run("coder")
    assert (cwd / "log").read_text() == "ran\nran\n"


async def test_a_continuation_is_still_read_only(scenario, cwd):
    (cwd / "notes").write_text("A secret recipe.")
    step = shell(SCRIPTING, "cat notes; touch a")
    script = scenario.profile("coder", step, "No.", step, "No.", cwd=cwd, sandbox="read-only")
    async with scenario.running("coder") as job:
        await job.wait()
        await (await job.follow_up("Try again.")).wait()
    first, second = script.requests[-1].results
    for result in (first, second):
        assert "A secret recipe." in result.text
        assert "Read-only file system" in result.text
    assert names(cwd) == ["notes"]


async def test_codex_has_no_key_and_its_commands_no_network(scenario, server, cwd, monkeypatch):
    key, last, home = server.env["OPENAI_API_KEY"], Hold(), cwd
    (home / ".ssh").mkdir()
    for name in (".netrc", ".ssh/id"):
        (home / name).write_text(key)
    monkeypatch.setenv("HOME", str(home))
    connect = f"bash -c 'echo > /dev/tcp/127.0.0.1/{server.url.rpartition(':')[2]}'"
    step = shell(SCRIPTING, f"env; cat .netrc .ssh/id; {connect} || echo $((6 * 7))nd")
    scenario.profile("coder", step, last, cwd=cwd, approval="allow")
    async with scenario.running("coder") as job:
        request = await last.reached()
        process = app_server()
        assert key not in str([process.environ(), process.cmdline()])
        token = process.environ()[hook.TOKEN_VARIABLE]
        last.release()
        await job.wait()
    assert request.headers["authorization"] == f"Bearer {key}"
    assert "PATH=" in request.text
    assert "42nd" in request.text
    assert key not in request.text
    assert token not in request.text


async def test_codexs_own_home_is_read_only_even_inside_the_cwd(scenario, cwd, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(cwd))
    step = shell(SCRIPTING, "touch a ~/../codex/b")
    requests = scenario.profile("coder", step, "Done.", cwd=cwd, approval="allow").requests
    await scenario.run("coder")
    assert "codex/b': Read-only file system" in requests[1].results[0].text
    assert names(cwd) == ["a"]


async def test_a_call_does_not_run_if_its_approval_cannot_be_asked_for(scenario, cwd, monkeypatch):
    monkeypatch.setattr(hook, "__file__", str(cwd / "missing.py"))
    script = scenario.profile(
        "coder", shell(SCRIPTING, "touch a"), "No.", cwd=cwd, approval="allow"
    )
    await scenario.run("coder")
    assert "never started" in script.requests[1].results[0].text
    assert names(cwd) == []


async def test_a_command_that_skips_its_approval_fails_the_task(scenario, cwd, monkeypatch):
    monkeypatch.setattr(config, "_approval_hook", lambda relay_port: {"hooks": []})
    scenario.profile("coder", shell(SCRIPTING, "true"), Hold(), cwd=cwd)
    with pytest.raises(SubagentFailed, match="without asking for approval"):
        await scenario.run("coder")


async def test_a_sandbox_that_does_not_work_fails_the_start(scenario, tmp_path, monkeypatch):
    (bwrap := tmp_path / "bwrap").write_text(
        f'#!/bin/sh\n[ "$1" = --help ] && exec {shlex.quote(shutil.which("bwrap"))} --help\n'
        "echo 'bwrap: No permissions to create a namespace' >&2; exit 1\n"
    )
    bwrap.chmod(0o755)
    monkeypatch.setattr(toolchains, "SYSTEM_PATH", str(tmp_path))
    scenario.profile("coder", "Done.")
    with pytest.raises(ProfileError, match=r"install bubblewrap.*No permissions"):
        await scenario.run("coder")
    assert not scenario.server.requests
