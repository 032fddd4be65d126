"""What can only be seen from outside: terminals, signals, pipes and locales."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
import trio

from tests.cli.terminal import COMMAND, Terminal
from tests.cli.tools import NASTY, TEAM
from tests.model_server import Call, Hold
from tests.programs import finish

DELEGATE = Call("delegate_task", subagent="helper", task="Dig.")


def start(*arguments, stdout=subprocess.PIPE, **env):
    return subprocess.Popen(
        [COMMAND, *map(str, arguments)], stdout=stdout, stderr=subprocess.PIPE, env=os.environ | env
    )


def words(lines):
    return [" ".join(line.split()) for line in lines]


def test_the_live_tree_follows_the_runs_and_ctrl_c_tears_them_down(program, server):
    server.script("You lead", [f"Asking.{NASTY}", DELEGATE])
    server.script("You help", hold := Hold())

    with Terminal("run", program(TEAM), columns=110) as terminal:
        terminal.until("helper", "running", "model", " 1 ")
        terminal.until("lead", "running", "tool delegate_task", " 15")
        terminal.until(r'"Asking.[red]x[/] :smile: \x1b[2J')
        trio.run(hold.reached)
        terminal.type(b"\x03")
        assert terminal.wait() == 130

    shown, heading, boss, lead, _, helper, error = words(terminal.lines)
    assert (shown, heading) == ("Started.", "RUN STATE REV WAITING ON REQUESTS TOOLS TOKENS COST")
    estimate = int(helper.split()[-2])  # For its request, which was cut off.
    assert boss == f"boss cancelled 0 2 1 {15 + estimate} ?"
    assert lead == f"└─ job (lead) cancelled 0 2 1 {15 + estimate} ?"
    assert helper == f"└─ helper cancelled 0 1 0 {estimate} ?"
    assert error == "error: Stopped by SIGINT."
    assert not terminal.screen.cursor.hidden


def test_text_shown_mid_run_stays_above_the_tree_in_ascii_without_colour(program, server):
    server.script("You lead", hold := Hold("Café."))
    source = TEAM.replace("= <", "> show: <")
    plain = {"NO_COLOR": "1", "LC_ALL": "C", "PYTHONUTF8": "0"}

    with Terminal("run", program(source), **plain) as terminal:
        terminal.until("lead", "running")
        hold.release()
        assert terminal.wait() == 0

    assert words(terminal.lines) == [
        "Started.",
        r"Caf\xe9.",
        "RUN STATE REV WAITING ON REQUESTS TOOLS TOKENS COST",
        "boss completed 0 1 0 15 ?",
        "`- job (lead) completed 0 1 0 15 ?",
        '"Caf?."',
    ]
    assert b"[32m" not in terminal.raw and b"[36m" not in terminal.raw


async def test_sigterm_ends_every_run_before_the_exit(program, server):
    server.script("You lead", DELEGATE)
    server.script("You help", hold := Hold())
    process = start("run", program(TEAM), "--json")

    await hold.reached()
    process.terminate()
    done = finish(process)

    *events, last = map(json.loads, done.stdout.splitlines())
    ended = [e["subagent"] for e in events if (e["type"], e.get("state")) == ("run", "cancelled")]
    assert ended == ["helper", "lead", "boss"]
    assert last["exit_code"] == done.returncode == 128 + signal.SIGTERM


def test_a_closed_pipe_stops_the_program_quietly(program, server):
    server.script("You lead", Hold())
    reader, writer = os.pipe()
    os.close(reader)

    done = finish(start("run", program(TEAM), "--json", stdout=writer))

    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_reader_that_stalls_does_not_outlast_a_signal(program):
    with start("run", program(f"> show: {'x' * 500_000}")) as process:
        process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130


@pytest.mark.parametrize("flags", [[], ["--json"]], ids=["stderr", "stdout"])
async def test_a_reader_that_stalls_holds_up_no_run(program, server, flags):
    server.script("You lead", ["x" * 500_000, DELEGATE], last := Hold("Done."))
    server.script("You help", "Dug.")
    process = start("run", program(TEAM), *flags)

    await last.reached()  # Long after the unread pipe has filled.
    last.release()
    done = finish(process)

    assert done.returncode == 0 and b"Done." in done.stdout
    assert (done.stdout + done.stderr).count(b"x") >= 500_000


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_an_error(program):
    with Path("/dev/full").open("w") as full:
        done = finish(start("run", program("= lost"), stdout=full))

    assert done.returncode == 1
    assert done.stderr == b"error: Can't write output: [Errno 28] No space left on device\n"
