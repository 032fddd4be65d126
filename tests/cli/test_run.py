import json

import pytest

from tests.cli.tools import ACTIVE, EXAMPLE, NASTY, TEAM
from tests.model_server import Call, Status


def records(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_the_example_shows_a_redirect_with_results_and_progress_apart(command):
    done = command("run", EXAMPLE, "--model", "offline")

    assert done.exit_code == 0
    impact, update, cause = done.stdout.splitlines()
    assert "DNS" in cause and "DNS" not in impact + update
    progress = [line.split(" ", 1)[1] for line in done.stderr.splitlines()]
    assert [line for line in progress if "redirected" in line] == [
        "investigator: redirected, revision 1"
    ]
    assert progress[-1].startswith("on_call: completed requests=3 ")


def test_json_lines_hold_events_shown_text_and_the_result_in_order(command, program, server):
    server.script("You lead", [NASTY, Call("list_subagents")], NASTY)

    done = command("run", program(TEAM), "--json")

    assert (done.exit_code, done.stderr) == (0, "")
    assert done.stdout.isascii() and not ACTIVE & set(done.stdout)
    story = [
        (record["type"], record.get("state") or record.get("content") or record.get("text"))
        for record in records(done)
    ]
    assert story == [
        ("run", "started"),
        ("run", "started"),
        ("input", "admitted"),
        ("show", "Started."),
        ("input", "delivered"),
        ("message", NASTY),
        ("tool", "started"),
        ("tool", "completed"),
        ("message", NASTY),
        ("run", "completed"),
        ("run", "completed"),
        ("result", None),
    ]
    *_, ended, result = records(done)
    assert ended["usage"]["requests"] == 2
    assert result["value"] == NASTY


def test_model_text_makes_no_escape_code_and_no_line_of_progress(command, program, server):
    server.script("You lead", [NASTY, Call("list_subagents")], NASTY)

    done = command("run", program(TEAM))

    assert not ACTIVE & set(done.stdout_bytes.decode() + done.stderr_bytes.decode())
    assert r"[red]x[/] :smile: \x1b[2J" in done.stdout
    assert r"lead: commentary: [red]x[/] :smile: \x1b[2J" in done.stderr
    assert len({line.split()[0] for line in done.stderr.splitlines()}) == 2  # The two run ids.


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_failed_run_exits_1_and_says_where(command, program, server, flags):
    server.script("You lead", Status(400, message=NASTY))

    done = command("run", program(TEAM), *flags)

    assert done.exit_code == 1
    assert "Started." in done.stdout
    first, *rest = done.stderr[done.stderr.index("error: 'lead'") :].splitlines()
    assert "400" in first and "program.kedi:14" in rest[-1]
    assert all(line.startswith("  ") for line in rest)
    assert not ACTIVE & set(done.stderr)
    if flags:
        assert records(done)[-1]["exit_code"] == 1


def test_variables_are_text_that_is_never_parsed(command, program):
    path = program("> show: <a>", "= <b>")

    done = command("run", path, "--var", "a=x=<b> [c]", "--var", "b=7", "--json")

    assert records(done) == [
        {"type": "show", "text": "x=<b> [c]"},
        {"type": "result", "value": "7"},
    ]


def test_a_result_that_is_not_text_is_printed_as_json(command, program):
    path = program(">> The tags are [tags: list[str]].", "= <tags>")

    done = command("run", path, "--model", "offline")

    assert isinstance(json.loads(done.stdout), list)


@pytest.mark.parametrize(
    ("source", "arguments", "said"),
    [
        ("= <a>", ["--var", "a"], "NAME=VALUE"),
        ("= <a>", ["--var", "a=1", "--var", "a=2"], "given twice"),
        ("= <topic>", ["--var", "topc=1"], "Did you mean 'topic'"),
        ("= <topic>", [], "--var topic="),
        ("> shw: [red]\x1b[2J", [], "program.kedi:1:"),
        (">> Hello.", ["--model", "openai:test"], "OPENAI_API_KEY"),
    ],
)
def test_bad_input_exits_2_with_a_remedy(command, program, source, arguments, said):
    done = command("run", program(source), *arguments)

    assert (done.exit_code, done.stdout) == (2, "")
    assert said in done.stderr
    assert not ACTIVE & set(done.stderr)


@pytest.mark.parametrize("model", ["nonesuch", "openai:test"])
def test_a_bad_model_option_is_not_blamed_on_the_file(command, model):
    done = command("run", EXAMPLE, "--model", model)

    assert done.exit_code == 2
    assert "error: --model: " in done.stderr and repr(model) in done.stderr
    assert EXAMPLE.name not in done.stderr


def test_a_missing_file_ends_the_json_lines_with_an_error(command, tmp_path):
    done = command("run", tmp_path / "absent.kedi", "--json")

    [record] = records(done)
    assert (record["type"], record["exit_code"], done.exit_code) == ("error", 2, 2)
    assert "absent.kedi" in record["message"] and "absent.kedi" in done.stderr


def test_a_tasks_message_goes_to_stderr_or_on_a_json_line(command, program, server):
    server.script("You lead", *[Call("send_parent_message", message=NASTY), "Done."] * 2)

    plain, lines = command("run", program(TEAM)), command("run", program(TEAM), "--json")

    assert "\nmessage from job: " in plain.stderr and not ACTIVE & set(plain.stderr)
    assert "message from" not in plain.stdout
    [sent] = [record for record in records(lines) if record["type"] == "task_message"]
    assert (sent["task"], sent["text"]) == ("job", NASTY)
