"""`run --store`, stopped and resumed."""

import json
import re
import signal
import subprocess
import sys

import pytest
import trio

from tests.cli.conftest import command, program  # noqa: F401
from tests.cli.terminal import COMMAND, Terminal
from tests.model_server import Call, Hold, Status
from tests.programs import ROOT, finish

# ruff: noqa: F811

PROGRAM = """
> model: openai-chat:test
> profile: counter:
    > instructions: You count.
> profile: helper:
    > instructions: You help.
> profile: lead:
    > instructions: You lead.
    > subagent: helper
> profile: boss:
    > instructions: You decide.
    > subagent: counter
    > subagent: lead
> use: boss
[topic] << Pick a topic.
> task [first]: counter:
    >> Count <topic>
> send: first:
    >> Be exact.
> await [count]: first
> task [second]: lead:
    >> Study <`count.output`>
> send: second:
    >> Be brief.
> await [done]: second
= <topic> <`count.output`> <`done.output`>
"""

ERASER = """
> model: openai-chat:test
> profile: worker:
    > instructions: You erase.
    > use: erase
> use: worker
[answer] << Erase the notes.
= <answer>
"""


def key_in(said):
    return re.search(r"--resume (\w+)", said if isinstance(said, str) else said.decode())[1]


def start(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(list(map(str, arguments)), stdin=subprocess.DEVNULL, cwd=ROOT, **pipes)


def runs(command, store):
    return list(map(json.loads, command("runs", store, "--json").stdout.splitlines()))


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path}/agents.db"


def test_a_killed_program_goes_on_and_pays_for_nothing_twice(command, program, server, store):
    server.script("You decide", "Owls.")
    server.script("You count", "Three.")
    server.script("You lead", Call("delegate_task", subagent="helper", task="Dig."), "Studied.")
    server.script("You help", hold := Hold(), "Dug.")
    arguments = "run", program(PROGRAM), "--store", store
    with start(COMMAND, *arguments) as process:
        try:
            key = key_in(process.stderr.readline())
            trio.run(hold.reached)
            early = command(*arguments, "--resume", key)
        finally:
            process.kill()
    # PostgreSQL notices a death in its own time.
    while any(run["status"] == "running" for run in runs(command, store)):
        pass
    lost = {run["run_id"] for run in runs(command, store)}

    resumed = command(*arguments, "--resume", key)
    again = command(*arguments, "--resume", key)

    assert early.exit_code == 2 and "still running" in early.stderr
    assert process.returncode == -signal.SIGKILL
    assert resumed.stdout == again.stdout == "Owls. Three. Studied.\n"
    assert len(server.requests) == 6
    after = runs(command, store)
    assert {run["run_id"] for run in after} == lost and len(lost) == 4
    assert {(run["status"], run["owner"]) for run in after} == {("completed", key)}
    [lead] = [run["run_id"] for run in after if run["subagent"] == "lead"]
    assert command("runs", store, lead, "--transcript").stdout.count("Be brief.") == 1


def test_a_failed_task_goes_on_and_a_changed_one_starts_afresh(command, program, server, sqlite):
    server.script("You decide", "Owls.", "Bats.")
    server.script("You count", "Three.", "Three.")
    server.script("You lead", Status(400), "Studied.")
    failed = command("run", program(PROGRAM), "--store", sqlite)
    resume = "--store", sqlite, "--resume", key_in(failed.stderr)

    assert failed.exit_code == 1
    assert command("run", program(PROGRAM), *resume).stdout == "Owls. Three. Studied.\n"
    changed = program(PROGRAM.replace("Pick a", "Pick another"))
    assert command("run", changed, *resume).stdout == "Bats. Three. Studied.\n"
    assert len(server.requests) == 6


def test_equal_steps_keep_their_own_typed_results_and_their_charges(command, program, sqlite):
    source = """
> budget:
    request_limit: 3
>> The tags are [tags: list[str]].
>> The tags are [tags: list[str]].
"""
    arguments = "--model", "offline", "--store", sqlite
    first = command("run", program(source, "= <tags>"), *arguments)
    arguments += "--resume", key_in(first.stderr)

    assert command("run", program(source, "= <tags>"), *arguments).stdout == first.stdout != ""
    assert len(runs(command, sqlite)) == 2
    more = command("run", program(source, "[a] << One.", "[b] << Two."), *arguments)
    assert more.exit_code == 1 and "request_limit" in more.stderr
    unknown = command("run", program(source), *arguments[:-1], "prog_0")
    assert unknown.exit_code == 2 and "holds no task of 'prog_0'" in unknown.stderr


def test_with_no_terminal_an_approval_waits_and_outlasts_a_kill(
    command, program, server, sqlite, tmp_path, monkeypatch
):
    monkeypatch.setenv("CALLS", str(calls := tmp_path / "calls"))
    server.script("You erase", Call("erase", path="notes"), "Erased.")
    arguments = (
        sys.executable,
        "-m",
        "tests.cli.launcher",
        "run",
        program(ERASER),
        "--store",
        sqlite,
    )
    with start(*arguments) as process:
        try:
            key = key_in(process.stderr.readline())
            assert any(b"erase waits for approval" in line for line in process.stderr)
            while not (waiting := command("approve", sqlite, "--json").stdout):
                pass
        finally:
            process.kill()

    assert not calls.exists()
    edit = "--edit", '{"path": "draft"}'
    assert command("approve", sqlite, json.loads(waiting)["id"], *edit).exit_code == 0
    assert finish(start(*arguments, "--resume", key)).stdout == b"Erased.\n"
    assert calls.read_text() == "erase draft\n"


def test_defer_asks_nothing_on_a_terminal(command, program, server, sqlite, monkeypatch):
    monkeypatch.chdir(ROOT)
    server.script("You erase", Call("erase", path="notes"), "Kept.")
    launcher = sys.executable, "-m", "tests.cli.launcher"
    with Terminal("run", program(ERASER), "--store", sqlite, "--defer", command=launcher) as screen:
        screen.until("erase waits for approval")
        while not (waiting := command("approve", sqlite, "--json").stdout):
            pass
        assert command("approve", sqlite, json.loads(waiting)["id"], "--deny", "No.").exit_code == 0
        assert screen.wait() == 0
    assert "Kept." in screen.lines and b"Allow?" not in screen.raw
