"""Steering a program and chatting, on a real pseudo-terminal."""

import sys

import trio

from tests.cli.terminal import COMMAND, Terminal
from tests.cli.tools import DEMO, NASTY, TEAM
from tests.model_server import Call, Hold

UP, DOWN, ESCAPE = b"\x1b[A", b"\x1b[B", b"\x1b"
REDIRECT, WRAP_UP, CANCEL, TRANSCRIPT, LEAVE = b"\x12", b"\x0f", b"\x18", b"\x14", b"\x04"
DELEGATE = Call("delegate_task", subagent="helper", task="Dig.")

# Stands for the shell: it runs the command, and then says what the terminal holds for it.
SHELL = """
import select, subprocess, sys, termios, tty
modes = termios.tcgetattr(0)
subprocess.run(sys.argv[1:])
restored = termios.tcgetattr(0) == modes
tty.setcbreak(0, termios.TCSANOW)
print("restored:", restored, "left over:", bool(select.select([0], [], [], 0)[0]))
"""


def test_the_first_example_is_redirected_in_mid_tool():
    with Terminal("run", DEMO, "--model", "offline") as terminal:
        terminal.until("cause (investigator)", "tool search_logs")
        terminal.until("public (writer)", "completed")
        terminal.until("internal (writer)", "completed")
        terminal.until("^R redirect")
        # Only from there can the tree be erased after the terminal has rewrapped its lines.
        while "STATE" not in terminal.screen.display[terminal.screen.cursor.y]:
            assert terminal.read()
        terminal.resize(40, 8)
        terminal.until("> ├─ cause", "…", "tool search")
        terminal.resize(80, 24)
        terminal.until("cause (investigator)", "tool search_logs")
        terminal.type(b"Look at DNS" + REDIRECT)
        assert terminal.wait() == 0

    shown = "".join(terminal.screen.display)
    assert "cause: interrupt_requested, revision 1" in shown and "cause: delivered" in shown
    assert "Look at DNS (tool results: 0 ok, 1 failed or cut off)" in shown


def test_the_first_example_ends_by_itself(command, tmp_path):
    server = DEMO.with_name("slow_logs.py")
    (tmp_path / server.name).write_text(server.read_text().replace("SECONDS = 30", "SECONDS = 0"))
    (tmp_path / DEMO.name).write_text(DEMO.read_text())

    done = command("run", tmp_path / DEMO.name, "--model", "offline")

    assert done.exit_code == 0 and "1 ok, 0 failed" in done.stdout


def test_a_descendant_is_steered_and_nothing_typed_reaches_the_shell(program, server):
    lead = server.script("You lead", [NASTY, DELEGATE], last := Hold("Done."))
    helper = server.script("You help", first := Hold(), second := Hold())
    shell = sys.executable, "-c", SHELL, COMMAND

    with Terminal("run", program(TEAM), command=shell, rows=50, NO_COLOR="1") as terminal:
        terminal.until("helper", "running", "model", " 1 ")
        trio.run(first.reached)
        terminal.type(DOWN + b"Go deeper.\r")
        terminal.until("helper: queued, revision 0")
        terminal.type(b"Go left." + REDIRECT)
        terminal.until("helper", "running", "model", " 2 ")
        trio.run(second.reached)
        terminal.type(TRANSCRIPT)
        terminal.until("transcript of helper")
        terminal.until("Dig.")
        terminal.type(UP + WRAP_UP + TRANSCRIPT)
        terminal.until("job: queued")
        terminal.until(r": [red]x[/] :smile: \x1b[2J")

        terminal.resize(36, 50)
        terminal.type(DOWN + CANCEL)
        terminal.until("Press ^X again to cancel")
        assert not any("helper: cancelled" in line for line in terminal.lines)
        terminal.type(CANCEL)
        terminal.until("helper: cancelled")
        terminal.type(b"Too late.\r")
        terminal.until("helper: rejected, task_finished")

        terminal.type(b"echo ")
        terminal.until("helper> echo")
        last.release()
        terminal.until("The program has ended.")
        terminal.type(b"\x15" + UP)  # Clearing the line doesn't give the keyboard up.
        terminal.until("job>")
        terminal.type(b"echo oops\rmore")
        assert terminal.wait() == 0

    shown = "".join(terminal.screen.display)
    assert "not sent: echo oops" in shown and "restored: True left over: False" in shown
    assert "Go deeper." in helper.requests[-1].text and "Go left." in helper.requests[-1].text
    assert "Go left." not in lead.requests[-1].text
    assert b"\x1b[2J" not in terminal.raw
    assert {cell.fg for row in terminal.screen.buffer.values() for cell in row.values()} == {
        "default"
    }


def test_a_chat_streams_and_is_steered_and_stopped(program, server):
    long = " ".join(f"word{n}" for n in range(40))
    lead = server.script("You lead", f"{long} {NASTY}", DELEGATE, "Back again.")
    server.script("You help", helping := Hold())
    source = program(TEAM.partition("> profile: boss")[0])

    with Terminal("chat", source, "--max-requests", 4, rows=50) as terminal:
        terminal.type(b"Hello.\r")
        terminal.until("  | ", "boss: completed")
        terminal.until("lead", "idle")
        rows = [line[4:] for line in terminal.lines if line.startswith("  | ")]
        assert " ".join(rows).startswith(rf"{long} [red]x[/] :smile: \x1b[2J")
        terminal.type(b"Ask for help.\r")
        terminal.until("helper", "running", "model", " 1 ")
        trio.run(helping.reached)
        terminal.type(b"Be quick.\r")
        terminal.until("lead: queued")
        terminal.type(ESCAPE)
        terminal.until("Stopped.")
        terminal.until("helper", "cancelled")
        terminal.type(b"Go on.\r")
        terminal.until("  | Back again.")
        terminal.until("lead", "idle")
        terminal.type(b"One too many.\r")
        terminal.until("warning:", "request_limit")
        terminal.type(LEAVE)
        assert terminal.wait() == 0

    assert all(said in lead.requests[-1].text for said in ("Hello.", "Be quick.", "Go on."))


def test_chat_refuses_a_pipe(command):
    done = command("chat", DEMO)

    assert done.exit_code == 2 and "needs a terminal" in done.stderr
