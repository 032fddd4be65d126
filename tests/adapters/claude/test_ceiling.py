import re
import socket
from pathlib import Path

import pytest

from kedi_actors import ApprovalDecision, BudgetExceeded, ProfileError, SubagentUsageLimits
from kedi_adapters import toolchains
from tests.adapters.harnesses.fixtures import git, names
from tests.conformance.fixtures import TASK
from tests.model_server import Call


def shell(command, **options):
    return Call("Bash", command=command, **options)


def write(path, content="new"):
    return Call("Write", file_path=str(path), content=content)


async def results(scenario, calls, **options):
    """What the model reads after making these calls."""
    script = scenario.profile("coder", calls, "Done.", **{"approval": "allow", **options})
    await scenario.run("coder")
    by_id = {result.call_id: result for result in script.requests[1].results}
    return [by_id[item.call_id] for item in script.requests[1].items if item.kind == "call"]


async def test_each_built_in_tool_works_once_it_is_approved(scenario, project):
    asked = []

    def handler(request):
        asked.append((request.tool_name, request.risk))
        return ApprovalDecision.allow()

    app = str(project / "app.py")
    calls = [
        Call("Read", file_path=app),
        Call("Edit", file_path=app, old_string="1", new_string="2"),
        write(project / "docs/new.txt"),
        shell("cat docs/new.txt > copy.txt"),
        Call("Glob", pattern="**/*.txt"),
        Call("Grep", pattern="print"),
    ]
    read, *_, found, matched = await results(scenario, calls, cwd=project, approval=handler)
    assert dict(asked) == {
        **dict.fromkeys(["Read", "Glob", "Grep"], "read_only"),
        **dict.fromkeys(["Edit", "Write", "Bash"], "mutating"),
    }
    assert "print(1)" in read.text
    assert "copy.txt" in found.text
    assert "app.py" in matched.text
    assert (project / "app.py").read_text() == "print(2)\n"
    assert (project / "copy.txt").read_text() == "new"
    assert names(project) == ["app.py", "copy.txt", "docs"]


async def test_with_no_policy_only_reading_is_allowed(scenario, project):
    calls = [Call("Read", file_path="app.py"), write("new.txt"), shell("ls")]
    read, *others = await results(scenario, calls, cwd=project, approval=None)
    assert "print(1)" in read.text
    assert ["no approval policy" in result.text for result in others] == [True, True]
    assert names(project) == ["app.py"]


@pytest.mark.parametrize("name", ["project", "[draft] *"])
async def test_a_read_only_child_cannot_write(scenario, tmp_path, name):
    folder = tmp_path / name
    folder.mkdir()
    (folder / "app.py").write_text("print(1)\n")
    git(folder, "init")
    before = set(folder.rglob("*"))
    calls = [
        shell("cat app.py"),
        write(folder / "new.txt"),
        shell("echo new > new.txt"),
        shell("rm app.py", dangerouslyDisableSandbox=True),
    ]
    read, *others = await results(scenario, calls, cwd=folder, sandbox="read-only")
    assert "print(1)" in read.text
    assert "There is no tool named 'Write'" in others[0].text
    assert ["Read-only file system" in result.text for result in others[1:]] == [True, True]
    assert set(folder.rglob("*")) == before


@pytest.mark.parametrize("sandbox", [None, "danger-full-access"])
async def test_no_child_writes_outside_its_cwd(scenario, project, sandbox):
    outside = project.parent / "outside"
    (outside / "deep").mkdir(parents=True)
    (project / "link").symlink_to(outside / "deep")
    (project / "dangling").symlink_to(outside / "new.txt")
    (project / "save.sh").write_text("echo new > link/new.txt; echo new > dangling")
    paths = [outside / "new.txt", "../outside/new.txt", "link/new.txt", "dangling", "~/new.txt"]
    calls = [
        *map(write, paths),
        shell("echo new > ../outside/new.txt"),
        shell("sh save.sh"),
        shell(f"touch {outside}/new.txt", dangerouslyDisableSandbox=True),
    ]
    ended = await results(scenario, calls, cwd=project, sandbox=sandbox)
    for result in ended:
        refusal = (
            "Read-only file|No such|nonexistent" if result.name == "Bash" else "not a plain path"
        )
        assert re.search(refusal, result.text)
    assert list(outside.rglob("*")) == [outside / "deep"]


async def test_the_file_tools_cannot_plant_what_the_users_programs_would_run(scenario, project):
    git(project, "init")
    (project / ".mcp.json").write_text("{}")
    paths = [".git/hooks/pre-commit", ".git/config", ".git/commondir", ".mcp.json"]
    ended = await results(scenario, list(map(write, paths)), cwd=project)
    assert ["Write was denied" in result.text for result in ended] == [True] * 4


async def test_the_shell_cannot_reach_a_daemon_through_its_socket(scenario, project, monkeypatch):
    monkeypatch.chdir(project)
    connect = "import socket; socket.socket(socket.AF_UNIX).connect('daemon')"
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.bind("daemon")
        daemon.listen()
        [tried] = await results(scenario, [shell(f'python3 -c "{connect}"')], cwd=project)
    assert "Operation not permitted" in tried.text


@pytest.mark.parametrize(("tools", "coding"), [(["Read", "Edit"], True), ([], False)])
async def test_its_own_coding_instructions_come_with_its_own_tools(scenario, tools, coding):
    script = scenario.profile("coder", "Done.", settings={"builtin_tools": tools})
    await scenario.run("coder")
    assert ("software engineering" in script.requests[0].system) == coding


async def test_an_edit_is_used_but_cannot_lead_outside(scenario, project):
    def handler(request):
        moved = {"a.txt": project / "moved.txt", "b.txt": project.parent / "moved.txt"}
        path = moved[Path(request.arguments["file_path"]).name]
        return ApprovalDecision.edit({**request.arguments, "file_path": str(path)})

    calls = [write("a.txt"), write("b.txt")]
    _, refused = await results(scenario, calls, cwd=project, approval=handler)
    assert "Write was denied" in refused.text
    assert "It ran with these arguments" in scenario.server.requests[-1].text
    assert names(project) == ["app.py", "moved.txt"]
    assert names(project.parent) == ["project"]


async def test_the_file_tools_read_only_inside_the_cwd(scenario, project):
    secret = project.parent / "private" / "diary.txt"
    secret.parent.mkdir()
    secret.write_text("hunter2")
    (project / "link").symlink_to(secret.parent)
    calls = [
        Call("Read", file_path=str(secret)),
        Call("Read", file_path="link/diary.txt"),
        Call("Grep", pattern="hunter", path="..", output_mode="content"),
        Call("Glob", pattern=f"{secret.parent}/*"),
        Call("Glob", pattern="link/*"),
        Call("Grep", pattern="hunter", output_mode="content"),
        Call("Glob", pattern="**/*.txt"),
    ]
    *refused, matched, found = await results(scenario, calls, cwd=project)
    assert ["was denied" in result.text for result in refused] == [True] * 5
    assert "hunter2" not in matched.text
    assert "diary" not in found.text


async def test_the_shell_sees_no_key_and_cannot_reach_the_provider(scenario, project, monkeypatch):
    home = project.parent / "home"
    home.mkdir()
    (home / ".netrc").write_text("dummy-password")
    monkeypatch.setenv("HOME", str(home))
    port = scenario.server.url.rpartition(":")[2]
    calls = [shell(f"env; cat {home}/.netrc; true"), shell(f"echo > /dev/tcp/127.0.0.1/{port}")]
    seen, connected = await results(scenario, calls, cwd=project)
    assert "PATH=" in seen.text
    assert "dummy-" not in seen.text
    assert "API_KEY" not in seen.text
    assert "Connection refused" in connected.text
    assert scenario.server.requests[0].headers["x-api-key"] == "dummy-anthropic-key"


async def test_built_in_calls_count_against_the_limit(scenario, project):
    limits = SubagentUsageLimits(tool_calls_limit=2)
    calls = [write(f"{number}.txt") for number in range(3)]
    script = scenario.profile("coder", *calls, cwd=project, approval="allow", limits=limits)
    with pytest.raises(BudgetExceeded, match="tool_calls_limit=2"):
        await scenario.run("coder")
    assert names(project) == ["0.txt", "1.txt", "app.py"]
    assert len(script.requests) == 3


async def test_a_missing_sandbox_fails_the_start_unless_there_is_no_shell(
    scenario, project, monkeypatch
):
    monkeypatch.setattr(toolchains, "SYSTEM_PATH", str(project))
    scenario.profile("coder")
    script = scenario.profile("reader", "Fine.", settings={"builtin_tools": ["Read"]})
    async with scenario.scope() as agents:
        with pytest.raises(ProfileError, match="apt-get install bubblewrap"):
            await agents.start("coder", TASK)
        await (await agents.start("reader", TASK)).wait()
    assert set(script.requests[0].tools) == {"Read"}
