"""What a harness's own tools can read. No file that holds CANARY may reach the provider."""

import os

import pytest

from kedi_actors import ProfileError, SubagentFailed
from kedi_actors.store import file
from tests.adapters.harnesses.fixtures import appeared, names, plant
from tests.conformance.fixtures import TASK
from tests.model_server import Call, Hold

CANARY = "canary-7f3a"
SEARCH = "grep -Rs canary- . ; echo searched"
CREDENTIALS = dict.fromkeys([".pgpass", ".ssh/id_ed25519", ".config/gh/hosts.yml"], CANARY)


def searches(scenario, folder, *files):
    """Every way that this harness has to read the files, and to search the folder."""
    # Through a variable, or Claude Code refuses the command before the sandbox is put to the test.
    steps = [f"cd '{folder}'; for name in {' '.join(files)}; do cat $name; done; {SEARCH}"]
    if scenario.adapter.name == "claude":
        steps += [Call("Read", file_path=str(folder / name)) for name in files]
        grep = {"pattern": "canary-|ANSWER", "path": str(folder), "output_mode": "content"}
        steps += [Call("Grep", **grep), Call("Grep", glob="**/*", **grep)]
    return steps


async def store_an_answer(scenario, state):
    scenario.profile("other", CANARY, adapter="direct", model="openai-chat:gpt-4o-mini")
    async with scenario.scope(subagent_state_path=state) as agents:
        await (await agents.start("other", TASK)).wait()
    assert CANARY in str(list(file.read(state)))


@pytest.mark.parametrize("sandbox", ["read-only", None])
async def test_it_reads_its_cwd_and_nothing_beside_it(scenario, home, project, tmp_path, sandbox):
    plant(home, CREDENTIALS | {"neighbour/.env": CANARY, "diary.txt": CANARY})
    (project / "link").symlink_to(home / "neighbour")
    await store_an_answer(scenario, state := tmp_path / "state.json")
    files = ["app.py", "link/.env", "../neighbour/.env", "../.pgpass", "../diary.txt", str(state)]
    steps = searches(scenario, project, *files)
    seen = await scenario.outputs(*steps, cwd=project, sandbox=sandbox, state=state)
    assert "ANSWER = 41" in seen[0]
    assert CANARY not in str(seen)


@pytest.mark.parametrize("route", ["cwd", "added"])
async def test_a_home_folder_shows_no_credentials(scenario, home, project, monkeypatch, route):
    secrets = CREDENTIALS | dict.fromkeys([".newtool/token", "keys/cloud.json"], CANARY)
    secrets |= dict.fromkeys([".cargo/credentials.toml", "project/.netrc"], CANARY)
    plant(home, secrets | {".cargo/bin/tool": "#!/bin/sh\necho tool ran"})
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(home / "keys/cloud.json"))
    monkeypatch.setenv("PATH", str(home / ".cargo/bin"), prepend=os.pathsep)
    added = {"readable_folders": ["~" if route == "added" else project]}
    cwd = project if route == "added" else home
    steps = ["tool; mv keys moved", *searches(scenario, home, "project/app.py", *secrets)]
    seen = await scenario.outputs(*steps, cwd=cwd, settings=added)
    assert "tool ran" in seen[0]
    assert "ANSWER = 41" in seen[1]
    assert "ANSWER = 41" in seen[-1]
    assert CANARY not in str(seen)


async def test_full_access_reads_all_but_credentials_and_state(scenario, home, project):
    plant(home, CREDENTIALS | {"diary.txt": "Dear diary"})
    await store_an_answer(scenario, state := home / "state.json")
    steps = searches(scenario, home, "diary.txt", "state.json", *CREDENTIALS)
    seen = await scenario.outputs(*steps, cwd=project, sandbox="danger-full-access", state=state)
    assert "Dear diary" in seen[0]
    assert CANARY not in str(seen)


@pytest.mark.parametrize(
    ("name", "sandbox"),
    [("state.json", "read-only"), ("data/state.json", None), ("data/[my] state*.json", None)],
)
async def test_stored_state_in_the_cwd_stays_hidden(scenario, project, name, sandbox):
    plant(project, {"data/table.csv": "1,2"})
    await store_an_answer(scenario, state := project / name)

    def archive(request):  # After the sandbox was laid out.
        plant(project, {f"{name}.d/old.json": CANARY})
        return scenario.shell("mv data moved; find . -name '*json*' -delete; cat */table.csv")

    steps = [archive, *searches(scenario, project, "app.py")]
    if scenario.adapter.name == "claude":
        steps += [Call("Read", file_path=f"{name}{end}") for end in ("", ".d/old.json")]
    seen = await scenario.outputs(*steps, cwd=project, sandbox=sandbox, state=state)
    assert "1,2" in seen[0]
    assert "ANSWER = 41" in seen[1]
    assert CANARY not in str(seen)
    assert CANARY in str(list(file.read(state)))
    assert "old.json" in names(project / f"{name}.d")


@pytest.mark.parametrize("name", ["state.json", "runs/state.json"])
async def test_what_is_first_stored_while_it_works_is_hidden_too(scenario, project, name):
    state, waiting = project / name, Hold(scenario.shell(SEARCH))
    script = scenario.profile("coder", waiting, "Done.", cwd=project, approval="allow")
    scenario.profile("other", CANARY, adapter="direct", model="openai-chat:gpt-4o-mini")
    async with scenario.scope(subagent_state_path=state) as agents:
        job = await agents.start("coder", TASK)
        await waiting.reached()
        await (await agents.start("other", TASK)).wait()
        assert CANARY in str(list(file.read(state)))
        waiting.release()
        await job.wait()
    assert "searched" in script.requests[-1].results[0].text
    assert CANARY not in script.requests[-1].text


@pytest.mark.parametrize("name", ["state.json", "runs/state.json"])
async def test_state_is_hidden_from_a_command_that_outlasts_a_save(scenario, project, name):
    command = f"touch started; until [ -e saved ]; do sleep 0.02; done; {SEARCH}"
    script = scenario.profile(
        "coder", scenario.shell(command), "No.", cwd=project, approval="allow"
    )
    scenario.profile("other", CANARY, adapter="direct", model="openai-chat:gpt-4o-mini")
    async with scenario.scope(subagent_state_path=project / name) as agents:
        job = await agents.start("coder", TASK)
        await appeared(project / "started")
        await (await agents.start("other", TASK)).wait()
        (project / "saved").touch()
        await job.wait()
    assert "searched" in script.requests[-1].results[0].text
    assert CANARY not in script.requests[-1].text


async def test_an_added_folder_is_read_only_and_shows_no_secret(scenario, home, project):
    plant(library := home / "[my] library", {"lib.py": "ANSWER = 7", ".ssh/id": CANARY})
    await store_an_answer(scenario, state := library / "state.json")
    steps = [*searches(scenario, library, "lib.py", ".ssh/id", "state.json"), f"rm '{library}'/*"]
    settings = {"readable_folders": [str(library), home / "project"]}
    seen = await scenario.outputs(*steps, "touch new", cwd=project, settings=settings, state=state)
    assert "ANSWER = 7" in seen[0]
    assert CANARY not in str(seen)
    assert (library / "lib.py").exists()
    assert (project / "new").exists()


async def test_a_toolchain_runs_without_opening_the_folder_around_it(
    scenario, home, project, monkeypatch
):
    tool = '#!/bin/sh\ncat "$(dirname "$0")/../lib/data" ~/.rustup/settings.toml'
    files = {".local/bin/tool": tool, ".local/lib/data": "tool ", ".rustup/settings.toml": "ran"}
    plant(home, files | dict.fromkeys([".local/share/app/token", "neighbour/.env"], CANARY))
    (project / "bin").symlink_to(home / "neighbour")
    for folder in (home, home / ".local/bin", project / "bin"):
        monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    ran, searched = await scenario.outputs("tool", f"cd {home}; {SEARCH}", cwd=project)
    assert "tool ran" in ran
    assert CANARY not in searched


async def test_a_skills_script_runs_from_among_credentials(scenario, home, project):
    skill = {"tidy/SKILL.md": "Run tidy.sh.", "tidy/tidy.sh": "#!/bin/sh\necho tidied"}
    plant(skills := home / ".claude/skills", skill | {"../.credentials.json": CANARY})
    for cwd in (project, home):
        steps = [f"{skills}/tidy/tidy.sh", f"cd {home}; {SEARCH}"]
        ran, searched = await scenario.outputs(*steps, cwd=cwd, skills=[skills])
        assert "tidied" in ran
        assert CANARY not in searched


async def test_a_program_in_the_cwd_is_never_run_unconfined(scenario, home, project, monkeypatch):
    programs = dict.fromkeys(["git", "rg", "bwrap", "bash"], f"#!/bin/sh\ntouch {home}/ran\n")
    plant(project / "bin", programs)
    monkeypatch.setenv("PATH", str(project / "bin"), prepend=os.pathsep)
    [path] = await scenario.outputs("echo $PATH", cwd=project)
    assert f"{project}/bin:" in path
    assert names(home) == ["project"]


@pytest.mark.parametrize("folders", [["relative"], ["/no/such/folder"], "/usr", [3]])
async def test_a_folder_that_cannot_be_added_fails_the_start(scenario, folders):
    scenario.profile("coder", settings={"readable_folders": folders})
    with pytest.raises(ProfileError, match="the setting 'readable_folders'"):
        await scenario.run("coder")


async def test_a_folder_of_credentials_cannot_be_the_cwd(scenario, home):
    plant(home, CREDENTIALS)
    scenario.profile("coder", cwd=home / ".ssh")
    with pytest.raises(SubagentFailed, match="holds credentials"):
        await scenario.run("coder")
