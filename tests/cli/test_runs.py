"""`run --state`, and reading that file with `runs`."""

import json

import pytest
import trio

from kedi_actors import KediRuntime, Profile
from tests.cli.terminal import COMMAND
from tests.cli.tools import ACTIVE, EXAMPLE, NASTY, TEAM
from tests.model_server import Hold, Status


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state.json"


def stored(command, state, *run_id):
    return list(map(json.loads, command("runs", state, *run_id, "--json").stdout.splitlines()))


def test_each_run_adds_to_the_file_and_stored_text_stays_text(command, program, server, state):
    server.script("You lead", long := NASTY + " more" * 500, Status(400, message=NASTY))
    assert command("run", program(TEAM), "--state", state).exit_code == 0
    assert command("run", program(TEAM), "--state", state).exit_code == 1

    good, bad = stored(command, state)
    assert (good["subagent"], good["parent"], good["status"]) == ("lead", "boss", "completed")
    assert good["result"]["task_summary"] == long
    assert stored(command, state, bad["run_id"]) == [bad]

    table = command("runs", state)
    heading, first, second = table.stdout.splitlines()
    assert heading.split() == ["RUN", "PROFILE", "STATUS", "TOKENS", "SUMMARY"]
    assert first.split()[:5] == [good["run_id"], "lead", "completed", "15", "[red]x[/]"]
    assert first.endswith("...") and "SubagentFailed" in second

    result, failure = (command("runs", state, run["run_id"]) for run in (good, bad))
    assert (result.exit_code, result.stdout.count(" more")) == (0, 500)
    assert (failure.exit_code, failure.stdout) == (1, "") and "400" in failure.stderr
    for done in (table, result, failure):
        assert not ACTIVE & set(done.stdout_bytes.decode() + done.stderr_bytes.decode())


def test_a_structured_result_is_printed_as_json(command, program, state):
    path = program(">> The tags are [tags: list[str]].", "= <tags>")
    tags = json.loads(command("run", path, "--model", "offline", "--state", state).stdout)
    [run] = stored(command, state)

    result = json.loads(command("runs", state, run["run_id"]).stdout)

    assert result == {"task_summary": run["result"]["task_summary"], "final_result": {"tags": tags}}


async def test_a_file_in_use_can_be_read_but_not_run_on(command, server, state):
    server.script("You wait", Hold())
    profiles = [
        Profile("slow", model="openai-chat:test", instructions="You wait."),
        Profile("quick", model="offline"),
    ]
    runtime = KediRuntime(profiles, subagent_state_path=state, bridge="thread")

    async with runtime.subagents(fail_closed=False) as agents:
        slow = await agents.start("slow", "Begin.")
        await (await agents.start("quick", "Begin.")).wait()
        listed = {run["subagent"]: run["result"] is not None for run in stored(command, state)}
        unfinished = command("runs", state, slow.run_id)
        second = await trio.run_process(
            [COMMAND, "run", EXAMPLE, "--state", state], capture_stderr=True, check=False
        )

    assert listed == {"slow": False, "quick": True}
    assert unfinished.exit_code == 1 and "still running" in unfinished.stderr
    assert second.returncode == 2 and b"in use" in second.stderr


@pytest.mark.parametrize("name", ["run", "runs"])
@pytest.mark.parametrize(
    ("content", "said"),
    [("{", "not valid JSON"), ('{"format": "kedi-actors-state", "version": 9}', "version 9")],
)
def test_a_bad_file_is_one_line_of_error_and_is_left_alone(command, state, name, content, said):
    state.write_text(content)

    done = command(name, *([EXAMPLE, "--state"] if name == "run" else []), state)

    [error] = done.stderr.splitlines()
    assert (done.exit_code, done.stdout, state.read_text()) == (2, "", content)
    assert str(state) in error and said in error


def test_a_missing_file_or_run_is_named_and_nothing_is_created(command, state):
    done = command("runs", state)
    assert done.exit_code == 2 and "state.json can't be read" in done.stderr
    assert not list(state.parent.iterdir())

    command("run", EXAMPLE, "--model", "offline", "--state", state)
    done = command("runs", state, "run_0")
    assert done.exit_code == 2 and "holds no run 'run_0'" in done.stderr


def test_a_file_in_the_home_of_an_unknown_user_is_named(command):
    done = command("runs", "~no-such-user/state.json")
    assert done.exit_code == 2 and "~no-such-user/state.json can't be read" in done.stderr
