from importlib.metadata import EntryPoint, version
from pathlib import Path

import pytest

from kedi_actors.adapter import Capabilities
from kedi_actors.runtime import backends
from kedi_actors.testing import ScriptedAdapter
from tests.programs import run_program

DIAMOND = """
> profile: leaf:
    ###
    Reads [bold]logs\x1b[2J.
    ###
    > adapter: direct
> profile: left:
    > subagent: leaf
> profile: top:
    > model: openai:test
    > max_agents: 4
    > subagent: left
    > subagent: leaf
> profile: spare:
    > model: offline
> use: top
> show: <topic>
"""


class DeafAdapter(ScriptedAdapter):
    capabilities = Capabilities(supports_live_input=False)


def test_check_draws_every_profile_once_and_needs_no_key(command, program):
    done = command("check", program(DIAMOND))

    assert done.exit_code == 0
    assert done.stdout.splitlines() == [
        "top (used)  direct, openai:test, max_agents 4",
        "├── left  direct, no model",
        "│   └── leaf  direct, no model",
        r'│       "Reads [bold]logs\x1b[2J."',
        "└── leaf  (see above)",
        "spare  direct, offline",
        "The program is valid. It needs --var for: topic",
    ]


def test_check_shows_efforts_result_types_and_the_budget(command, program):
    lines = "~Stop(name)", "> budget:", "  tool_attempt_limit: 3", "> effort: low"
    done = command("check", program(*lines, "> profile: a:", "  > output: list[Stop]"))

    assert done.stdout.splitlines()[:2] == [
        "a  direct, no model, effort low, output list[Stop]",
        "Budget: tool_attempt_limit 3",
    ]


SERVERS = r"""
> profile: clerk:
    > mcp:
        url: https://me:hunter4@example.test/s/0123456789abcdef0123/mcp?key=hunter5
        headers:
            Authorization: Bearer ${TICKETS}
    > mcp:
        command: sh
        args: ["-c", "true\n\u001b[2J", "--api-key", "hunter2", "${PLACE}", "$${KEPT}"]
        env:
            NOTES_KEY: hunter3
"""


def test_check_lists_what_servers_would_use_and_no_secret(command, program, monkeypatch):
    monkeypatch.setenv("PLACE", "hunter6")
    monkeypatch.setenv("TICKETS", "hunter7")

    assert command("check", program(SERVERS)).stdout.splitlines()[1:-1] == [
        "MCP servers of clerk:",
        "  url: https://***@example.test/s/***/mcp?key=***",
        "    headers: Authorization",
        "    reads variables: TICKETS",
        r"  command: sh -c 'true\n\x1b[2J' --api-key '***' '${PLACE}' '$${KEPT}'",
        "    env: NOTES_KEY",
        "    reads variables: PLACE",
    ]


def test_check_lists_the_servers_of_a_config(command, program, monkeypatch):
    monkeypatch.setenv("PLACE", "hunter2")
    path = Path(program("> profile: a:", "    > mcp:", "        config: .mcp.json"))
    path.with_name(".mcp.json").write_text(
        '{"mcpServers": {"db": {"command": "db", "env": {"A": "${env:PLACE}", "B": "hunter3"}}}}'
    )

    assert command("check", str(path)).stdout.splitlines()[2:-1] == [
        "  command: db",
        "    env: A, B",
        "    reads variables: PLACE",
    ]


def test_check_points_at_a_mistake(command, program):
    done = command("check", program(DIAMOND.replace("subagent: left", "subagent: lift")))

    assert (done.exit_code, done.stdout) == (2, "")
    assert "program.kedi:12:17" in done.stderr and "Did you mean 'left'?" in done.stderr


@pytest.mark.filterwarnings("always::UserWarning")
@pytest.mark.parametrize("name", ["check", "run"])
def test_a_warning_is_one_line_on_stderr(command, program, name):
    done = command(name, program("> profile: crowd:", "    > max_agents: 100000"))

    [line] = done.stderr.splitlines()
    assert done.exit_code == 0
    assert line.startswith("warning: Profile 'crowd'") and "hard cap" in line


def test_adapters_shows_what_each_entry_point_declares(command, monkeypatch):
    points = {
        "direct": backends.installed()["direct"],
        "deaf": EntryPoint("deaf", f"{__name__}:DeafAdapter", ""),
        "broken": EntryPoint("broken", f"{__name__}:Absent", ""),
    }
    monkeypatch.setattr(backends, "installed", lambda: points)

    done = command("adapters")

    rows = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert rows[0] == "capability deaf direct a2a acp"
    assert {"live input no yes no no", "stream events yes yes no yes"} <= set(rows)
    assert "'broken' can't be loaded" in done.stderr


def test_version_and_help_load_neither_an_sdk_nor_rich():
    done = run_program("""
        import sys
        from kedi_actors.cli.commands import app

        app(["--version"], standalone_mode=False)
        app(["--help"], standalone_mode=False)
        print({"pydantic", "rich"} & set(sys.modules))
    """)

    first, *helped, loaded = done.stdout.splitlines()
    assert (first, loaded) == (f"kedi-actors {version('kedi-actors')}", "set()")
    assert {"run", "check", "adapters"} <= {line.split()[0] for line in helped if line}
