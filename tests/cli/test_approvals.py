"""Asking about tool calls, on a real pseudo-terminal."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.terminal import Terminal
from tests.cli.tools import NASTY
from tests.mcp.fixtures import SCRIPT
from tests.model_server import Call, Hold, Status

LAUNCHER = (sys.executable, str(Path(__file__).with_name("launcher.py")))
ASKED = "Allow? [y/a/n]"

PROFILES = """
> model: openai-chat:test
> profile: worker:
    > instructions: You work.
    > use: look
    > use: erase
    > use: write
> profile: other:
    > instructions: You differ.
    > use: erase
> profile: boss:
    > subagent: worker
    > subagent: other
> use: boss
> task [job]: worker:
    >> Begin.
"""
AWAIT = "> await [done]: job"
OTHER = "> task [side]: other:\n    >> Begin.\n> await [aside]: side"


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """Gives the calls that have really run."""
    log = tmp_path / "calls"
    log.touch()
    monkeypatch.setenv("CALLS", str(log))
    return lambda: log.read_text().splitlines()


def answer(terminal, keys):
    """Answer the open question, and wait until the terminal has moved past its prompt."""
    terminal.prompted(ASKED)
    seen = len(terminal.raw)
    terminal.type(keys)
    while b"\n" not in terminal.raw[seen:]:
        assert terminal.read()


def test_once_deny_and_always_each_cover_what_the_question_says(program, server, calls):
    worker = server.script(
        "You work",
        [Call("look", path="a"), Call("erase", path="once")],
        Call("erase", path="denied"),
        [Call("erase", path="always"), Call("erase", path="always")],
        Call("erase", path="later"),
        Call("erase", path="keys"),
        Call("write", path="b", text=NASTY),
        "Done.",
    )
    server.script("You differ", Call("erase", path="elsewhere"), "Done.")

    with Terminal(
        "run", program(PROFILES, AWAIT, OTHER), command=LAUNCHER, columns=140
    ) as terminal:
        terminal.until("boss > worker (run_", "wants to call erase, which is mutating.")
        terminal.until('"path": "once"')
        terminal.until("a: allow every mutating call of erase by boss > worker,")
        answer(terminal, b"maybe\n")
        answer(terminal, b" Y \n")
        for shown, keys in [
            ('"denied"', b"n\n"),
            ('"always"', b"a\n"),
            ("erase, which is sensitive", b"n\n"),  # Another risk,
            (r'"[red]x[/] :smile: \u001b[2J', b"y\x04"),  # another tool, answered with EOF,
            ("boss > other", b"\x04"),  # and another profile.
        ]:
            terminal.until(shown)
            answer(terminal, keys)
        assert terminal.wait() == 0

    assert calls() == ["look a", "erase once", "erase always", "erase always", "erase later"]
    assert "the user did not allow this call" in worker.requests[2].text


def test_parallel_calls_are_asked_in_turn_and_typing_ahead_answers_none(program, server, calls):
    both = [Call("erase", path="one"), Call("erase", path="two")]
    server.script("You work", first := Hold(both), last := Hold())

    with Terminal("run", program(PROFILES, AWAIT), command=LAUNCHER, rows=40) as terminal:
        terminal.until("job>")
        terminal.type(b"a\nokay")
        terminal.until("job> okay")
        first.release()
        terminal.until("A call needs approval.")  # It waits for the line that is being typed.
        terminal.type(b"\ny\ny")
        terminal.until("job> y")
        terminal.type(b"\x15")
        terminal.prompted(ASKED)
        [asked] = [line for line in terminal.lines if '"path"' in line]
        while terminal.screen.cursor.hidden:
            assert terminal.read()
        allowed, denied = ("one", "two") if "one" in asked else ("two", "one")
        answer(terminal, b"y\ny\ny")
        terminal.until(f'"{denied}"')
        answer(terminal, b"n\n")
        terminal.until("worker", "running", "model")  # The tree is back.
        last.release()
        assert terminal.wait() == 0

    assert calls() == [f"erase {allowed}"]


@pytest.mark.parametrize("term", ["xterm", "dumb"])
def test_a_late_answer_to_a_withdrawn_question_approves_nothing(program, server, calls, term):
    server.script("You work", Call("erase", path="old"), Call("erase", path="new"), "Done.")
    server.script("You differ", sibling := Hold())
    source = program(PROFILES, OTHER, "> interrupt: job:\n    >> Change course.", AWAIT)

    with Terminal("run", source, command=LAUNCHER, TERM=term) as terminal:
        terminal.prompted(ASKED)
        sibling.release()  # It ends, and the program redirects, all while the question is open.
        terminal.until("Withdrawn")
        terminal.prompted("Another call needs approval. Press Enter to see it.")
        terminal.type(b"a\n")
        terminal.until('"new"')
        answer(terminal, b"n\n")
        assert terminal.wait() == 0

    assert calls() == []


def test_tab_leaves_a_question_waiting_while_its_task_is_steered(program, server, calls):
    steps = [Call("erase", path=path) for path in ("one", "two", "three")]
    worker = server.script("You work", *steps, "Done.")
    server.script("You differ", sibling := Hold())
    side, _, await_side = OTHER.rpartition("\n")
    source = program(PROFILES.replace("> task", f"{side}\n> task"), AWAIT, await_side)

    with Terminal("run", source, command=LAUNCHER, rows=60) as terminal:
        terminal.until("Tab: leave it waiting")
        answer(terminal, b"\t")
        terminal.until("Tab see it")
        terminal.type(b"y\r")  # It goes to the task that asked, and answers nothing.
        terminal.until("job: queued")
        assert calls() == []
        terminal.type(b"\t")
        answer(terminal, b"y\r")
        terminal.until('"two"')
        answer(terminal, b"Not that.\t")
        terminal.until("job> Not that.")
        terminal.type(b"\x12")
        terminal.until("Withdrawn")
        terminal.prompted("Another call needs approval. Press Enter to see it.")
        terminal.type(b"y\r")
        answer(terminal, b"n\r")
        sibling.release()
        assert terminal.wait() == 0

    assert calls() == ["erase one"] and "Not that." in worker.requests[-1].text


def test_escape_at_a_question_stops_a_chats_turn(program, server, calls):
    server.script("You work", Call("erase", path="a"))
    source = program(PROFILES.partition("> profile: other")[0])

    with Terminal("chat", source, command=LAUNCHER) as terminal:
        terminal.type(b"Begin.\r")
        answer(terminal, b"\x1b")
        terminal.until("Withdrawn")
        terminal.until("worker", "idle")
        terminal.type(b"\x04")
        assert terminal.wait() == 0

    assert calls() == []


def test_an_answer_cut_short_by_the_programs_end_keeps_the_keyboard(program, server, calls):
    server.script("You work", Call("erase", path="a"))
    server.script("You differ", sibling := Hold(Status(400)))

    with Terminal("run", program(PROFILES, OTHER, AWAIT), command=LAUNCHER) as terminal:
        terminal.prompted(ASKED)
        terminal.type(b"ye")
        terminal.prompted(f"{ASKED} ye")
        sibling.release()
        terminal.until("The program has ended.")
        terminal.type(b"s\r")
        assert terminal.wait() == 1

    assert terminal.lines[-1] == "not sent: yes" and calls() == []


def test_ctrl_c_at_a_question_tears_down_and_asks_no_more(program, server, calls):
    server.script("You work", [Call("erase", path="one"), Call("erase", path="two")])

    with Terminal("run", program(PROFILES, AWAIT), command=LAUNCHER) as terminal:
        terminal.prompted(ASKED)
        terminal.type(b"y\x03")
        assert terminal.wait() == 130

    *_, worker, error = terminal.lines
    assert "job (worker)  cancelled" in worker and error == "error: Stopped by SIGINT."
    assert terminal.raw.count(b"wants to call") == 1 and b"Another call" not in terminal.raw
    assert calls() == []


def test_what_a_long_argument_hides_is_marked_and_can_be_viewed(program, server, calls):
    text = " " * 5000 + "BURIED" + " " * 5000
    server.script("You work", Call("write", text=text, path="p"), "Done.")

    with Terminal("run", program(PROFILES, AWAIT), command=LAUNCHER) as terminal:
        terminal.prompted(ASKED)
        for on_screen in ("wants to call write", '"path": "p"', "lines are HIDDEN", "v: view"):
            assert any(on_screen in line for line in terminal.lines)
        assert b"BURIED" not in terminal.raw
        answer(terminal, b"v\n")
        terminal.until("Scroll up")
        assert b"BURIED" in terminal.raw
        answer(terminal, b"y\n")
        assert terminal.wait() == 0

    assert calls() == ["write p"]


@pytest.mark.parametrize("flags", [[], ["--approve"]])
def test_without_a_terminal_only_approve_allows_more_than_reading(program, server, calls, flags):
    steps = Call("look", path="a"), Call("erase", path="a"), Call("erase", path="b"), "Done."
    worker = server.script("You work", *steps)
    arguments = [*LAUNCHER, "run", program(PROFILES, AWAIT), *flags]

    done = subprocess.run(arguments, input="y\ny\n", capture_output=True, text=True, timeout=60)

    assert done.returncode == 0
    assert calls() == (["look a", "erase a", "erase b"] if flags else ["look a"])
    assert done.stderr.count("--approve") == (0 if flags else 1)
    assert worker.requests[-1].text.count("--approve") == (0 if flags else 2)


def test_the_installed_command_asks_about_a_call_to_a_real_mcp_server(program, server):
    worker = server.script("You work", Call("echo", text="first"), Call("echo", text="last"), "Ok.")
    source = program(
        "> model: openai-chat:test",
        "> profile: worker:",
        "    > instructions: You work.",
        "    > mcp:",
        f"        command: {sys.executable}",
        f"        args: {json.dumps([str(SCRIPT), 'stdio'])}",
        "> use: worker",
        ">> Begin.",
    )

    with Terminal("run", source) as terminal:
        terminal.until("worker (run_", "wants to call echo, which is mutating.")
        answer(terminal, b"y\n")
        terminal.until('"last"')
        answer(terminal, b"n\n")
        assert terminal.wait() == 0

    allowed, denied = worker.requests[-1].results
    assert allowed.text == "first" and "did not allow" in denied.text


@pytest.mark.parametrize("name", ["worker", "boss"])
def test_approve_does_not_override_a_policy_in_the_file(program, server, calls, name):
    worker = server.script("You work", Call("erase", path="a"), "Done.")
    heading = f"> profile: {name}:"
    source = program(PROFILES.replace(heading, f"{heading}\n    > approval: deny"), AWAIT)

    subprocess.run([*LAUNCHER, "run", source, "--approve"], check=True, timeout=60)

    assert calls() == [] and "denied" in worker.requests[-1].text
