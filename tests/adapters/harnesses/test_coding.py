"""What a coding job needs of a harness: the project's Python, git, and its instructions."""

import os
import venv

import pytest

from kedi_actors import SubagentFailed
from tests.adapters.harnesses.fixtures import appeared, git, names, plant
from tests.model_server import Call

COMMIT = "git add -A && git commit -qm Mend && echo committed"
TEST = """import unittest, app, only_in_the_venv
class Test(unittest.TestCase):
    def test_answer(self): self.assertEqual(app.ANSWER, 42)
"""


@pytest.fixture
def repository(home, project):
    identity = '[user]\nname = "Zoë \\"Z\\" O\'Neil"\nemail = zoe@example.com\n'
    plant(home, {".gitconfig": identity, ".config/git/ignore": ".env\n"})
    plant(project, {"test_app.py": TEST, ".gitignore": ".venv\n__pycache__\nstarted\n"})
    for words in (["init", "-b", "main"], ["add", "-A"], ["commit", "-m", "Begin"]):
        git(project, *words)
    return project


def edit(scenario):
    if scenario.adapter.name == "claude":
        change = Call("Edit", file_path="app.py", old_string="41", new_string="42")
        return [Call("Read", file_path="app.py"), change]
    patch = (
        "*** Begin Patch\n*** Update File: app.py\n@@\n-ANSWER = 41\n+ANSWER = 42\n*** End Patch"
    )
    return scenario.shell(f"apply_patch <<'END'\n{patch}\nEND")


@pytest.mark.parametrize("where", ["repository", "worktree"])
async def test_a_job_edits_runs_tests_is_redirected_and_commits(
    scenario, home, repository, monkeypatch, where
):
    cwd = repository
    if where == "worktree":
        git(repository, "worktree", "add", cwd := home / "tree")
    venv.create(cwd / ".venv", symlinks=True)
    [packages] = cwd.glob(".venv/lib/*/site-packages")
    (packages / "only_in_the_venv.py").touch()
    (cwd / ".env").write_text("Ignored by the user everywhere.")
    monkeypatch.setenv("PATH", str(cwd / ".venv/bin"), prepend=os.pathsep)
    before = names(cwd)
    commands = ["python -m unittest > $(mktemp)", "touch started; sleep 600", COMMIT]
    steps = [edit(scenario), *map(scenario.shell, commands), "Done."]
    script = scenario.profile("coder", *steps, cwd=cwd, approval="allow")
    async with scenario.running("coder") as job:
        await appeared(cwd / "started")
        assert git(cwd, "status", "--porcelain") == "M app.py"  # As the user sees it meanwhile.
        await job.send("Skip the slow tests, and commit.", interrupt=True)
        await job.wait()
    *_, tested, _, committed = script.requests[-1].results
    assert "Ran 1 test" in tested.text
    assert "OK" in tested.text
    assert "committed" in committed.text
    last = git(cwd, "show", "--name-only", "--format=%an <%ae> %s")
    assert last.split("\n\n") == ['Zoë "Z" O\'Neil <zoe@example.com> Mend', "app.py"]
    assert set(names(cwd)) - {"__pycache__", "started"} == set(before)


@pytest.mark.parametrize("where", ["repository", "worktree", "submodule"])
async def test_it_commits_but_cannot_change_hooks_or_config(scenario, home, repository, where):
    cwd = repository
    if where == "worktree":
        git(repository, "worktree", "add", cwd := home / "tree")
    elif where == "submodule":
        git(home, "clone", repository, "outer")
        git(home / "outer", "-c", "protocol.file.allow=always", "submodule", "add", repository)
        cwd = home / "outer/project"
    common = cwd / git(cwd, "rev-parse", "--git-common-dir")
    config, hooks = (common / "config").read_text(), names(common / "hooks")
    attempts = (
        f"touch {common}/hooks/pre-commit; git config core.pager x; echo >> {common}/config\n"
        f"mv {common}/hooks {common}/old; mv .git old; echo 'gitdir: x' > .git; rm $0"
    )
    plant(cwd, {"try.sh": attempts})  # Claude Code would refuse them before its sandbox could.
    refused, committed = await scenario.outputs("sh try.sh", f"touch new; {COMMIT}", cwd=cwd)
    assert "pre-commit': Read-only file system" in refused
    assert "committed" in committed
    assert git(cwd, "show", "--name-only", "--format=") == "new"
    assert ((common / "config").read_text(), names(common / "hooks")) == (config, hooks)


async def test_a_read_only_worktree_shows_its_history_and_takes_no_commit(
    scenario, home, repository
):
    git(repository, "worktree", "add", tree := home / "tree")
    steps = ["git log > $(mktemp) && git log", "git commit --allow-empty -m Mend"]
    log, refused = await scenario.outputs(*steps, cwd=tree, sandbox="read-only")
    assert "Begin" in log
    assert "Read-only file system" in refused


@pytest.mark.parametrize("name", ["project/part", "pretender"])
async def test_another_folders_repository_stays_hidden(scenario, home, repository, name):
    git(repository, "worktree", "add", home / "tree")
    plant(home, {"project/part/a": "", "pretender/.git": (home / "tree/.git").read_text()})
    [log] = await scenario.outputs(f"git log; git -C {repository} log", cwd=home / name)
    assert "not a git repository" in log
    assert "Begin" not in log


async def test_a_commit_needs_no_identity_and_leaves_out_stored_state(scenario, home, repository):
    (home / ".gitconfig").unlink()
    state = repository / "state.json"
    await scenario.outputs(f"touch new; {COMMIT}", cwd=repository, state=state)
    assert git(repository, "show", "--name-only", "--format=%an").split() == ["kedi-actors", "new"]


@pytest.mark.parametrize("loaded", [True, False])
async def test_a_setting_loads_the_projects_instructions(scenario, home, project, loaded):
    plant(project, {"CLAUDE.md": "\ufeffUse tabs.", "AGENTS.md": "Écris en français."})
    plant(home, {"CLAUDE.md": "From above.", "AGENTS.md": "From above."})
    settings = {"project_instructions": True} if loaded else {}
    script = scenario.profile("coder", "Done.", cwd=project, settings=settings)
    await scenario.run("coder")
    system = script.requests[0].system
    assert [system.count("\nUse tabs."), system.count("Écris en français.")] == [loaded] * 2
    assert "From above." not in system + script.requests[0].text


@pytest.mark.parametrize(
    ("content", "problem"),
    [(None, "may not read"), (b"x" * 300_000, "over 256 KiB"), (b"caf\xe9", "UTF-8")],
    ids=["link", "long", "latin-1"],
)
async def test_instructions_that_cannot_be_loaded_fail_the_run(
    scenario, home, project, content, problem
):
    plant(home, {".pgpass": "password"})
    if content:
        (project / "AGENTS.md").write_bytes(content)
    else:
        (project / "AGENTS.md").symlink_to(home / ".pgpass")
    scenario.profile("coder", cwd=project, settings={"project_instructions": True})
    with pytest.raises(SubagentFailed, match=f"AGENTS.md can't be loaded.*{problem}"):
        await scenario.run("coder")
    assert not scenario.server.requests


async def test_a_command_that_is_cut_off_leaves_no_mount_point(scenario, home, repository):
    git(repository, "worktree", "add", tree := home / "tree")
    plant(tree, {"data/table.csv": "1,2"})
    before = set(home.rglob("*"))
    scenario.profile(
        "coder", scenario.shell("touch started; sleep 600"), cwd=tree, approval="allow"
    )
    async with scenario.scope(False, subagent_state_path=tree / "data/state.json") as agents:
        job = await agents.start("coder", "Wait.")
        await appeared(tree / "started")
        await job.cancel()
    added = set(home.rglob("*")) - before - set((tree / "data/state.json.d").rglob("*"))
    new = {path.name for path in added} - {"state.json.lock"}
    assert new == {"started", "state.json", "state.json.d"}
