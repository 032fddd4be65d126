"""`> mcp:`, `> skills:`, `> approval:` and `> settings:`."""

import textwrap

import pytest

from kedi_actors import ApprovalDecision, McpServer
from kedi_actors.lang.program import load_program
from kedi_actors.testing import ScriptedAdapter, ScriptedModel, call
from tests.lang.fixtures import compiled, refusal


def source(body):
    return "> profile: a:\n" + textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")


def profile(body, **options):
    return compiled(source(body), **options)._profiles["a"].profile


def test_settings_are_the_models_apart_from_cwd_and_sandbox():
    made = profile("""
        > settings:
            cwd: 2024
            sandbox: read-only
            temperature: 0.2   # Low.
            effort: no
            stop: ["END"]
            seed: "7"
            thinking:
                enabled: true
    """)
    assert (made.cwd, made.sandbox) == ("2024", "read-only")
    assert made.settings == {
        "temperature": 0.2,
        "effort": "no",
        "stop": ["END"],
        "seed": "7",
        "thinking": {"enabled": True},
    }


def test_servers_repeat_and_take_values_from_the_host_and_the_environment(monkeypatch):
    monkeypatch.setenv("WORDS", "two words")
    body = """
        > mcp:
            command: uvx
            args: notes --title "My notes" ${WORDS} $${WORDS}
            env:
                DEBUG: 1
        > mcp:
            url: https://example.test/mcp
            headers:
                Authorization: Bearer ${token}
        > mcp:
            command: db
            args: ["--port", "80"]
    """
    args = ["notes", "--title", "My notes", "two words", "${WORDS}"]
    assert profile(body, runtime_globals={"token": "abc"}).mcp == (
        McpServer(command="uvx", args=args, env={"DEBUG": "1"}),
        McpServer(url="https://example.test/mcp", headers={"Authorization": "Bearer abc"}),
        McpServer(command="db", args=["--port", "80"]),
    )


def test_a_server_has_a_name_and_picks_its_tools_and_may_come_from_a_config(tmp_path):
    (tmp_path / "servers.json").write_text(
        '{"mcpServers": {"a": {"command": "${program}"}, "b": {"command": "b"}}}'
    )
    body = """
        > mcp:
            name: notes
            command: notes
            tools: read, write
            read_only: ["read"]
        > mcp:
            config: servers.json
        > mcp:
            config: servers.json
            name: b
            read_only: true
    """
    (tmp_path / "a.kedi").write_text(source(body))
    program = load_program(
        tmp_path / "a.kedi", adapter=ScriptedAdapter(), runtime_globals={"program": "x"}
    )
    assert program._profiles["a"].profile.mcp == (
        McpServer(name="notes", command="notes", tools=["read", "write"], read_only=["read"]),
        McpServer(name="a", command="x"),
        McpServer(name="b", command="b"),
        McpServer(name="b", command="b", read_only=True),
    )


async def test_skills_are_found_beside_the_file_and_a_handler_is_asked(tmp_path):
    (tmp_path / "my skills/pdf").mkdir(parents=True)
    (tmp_path / "my skills/pdf/SKILL.md").write_text("Use the template.")
    body = source("> skills: my skills\n> approval: redirect")
    (tmp_path / "a.kedi").write_text(f"{body}\n> use: a\n[answer] << Go.\n= <answer>")
    model = ScriptedModel(call("read_skill", name="tax"), lambda asked: asked.results[0].text)
    host = {"redirect": lambda request: ApprovalDecision.edit({"name": "pdf"})}
    program = load_program(
        tmp_path / "a.kedi", model=model, runtime_globals=host, adapter=ScriptedAdapter()
    )
    assert (await program.run_program()).endswith("}\nUse the template.")


def test_a_server_can_name_the_files_folder(tmp_path):
    (tmp_path / "a.kedi").write_text(source("> mcp:\n  command: ${PROGRAM_DIR}/serve"))
    program = load_program(tmp_path / "a.kedi", adapter=ScriptedAdapter())
    assert program._profiles["a"].profile.mcp[0].command == str(tmp_path / "serve")


@pytest.mark.parametrize("policy", ["allow", "deny"])
def test_approval_may_be_a_word(policy):
    assert profile(f"> approval: {policy}").approval == policy


@pytest.mark.parametrize(
    ("body", "line", "problem"),
    [
        ("> approval: alow", 2, "Did you mean 'allow'?"),
        ("> skills: .\n> skills: not here\n> skills: ..", 3, "is not a folder"),
        ("> skills:", 2, "The folder is missing"),
        ("> settings:\n  seed: 1\n  sandbox: open", 4, "sandbox must be one of"),
        ("> settings:\n  seed: 1\n  seed: 2", 4, "Line 3 already gives seed"),
        ("> settings:\n  seed: 1\n> settings:\n  top_p: 1", 4, "This repeats"),
        ("> settings:\n  seed:", 3, "seed has no value"),
        ("> settings:\n  stop: ['hunter2']", 3, "starts as JSON"),
        ("> settings:\n  seed: `1 + 1`", 3, "Python values aren't supported"),
        ("> settings:\n" + "".join(f"{' ' * n}k:\n" for n in range(1, 20)), 19, "nested more"),
        ("> mcp: http://me:hunter2@127.0.0.1", 2, "takes a block of keys"),
        ("> mcp:\n  comand: x", 3, "Did you mean 'command'?"),
        ("> mcp:\n  config: absent.json", 2, "No such file"),
        ("> mcp:\n  config: a.json\n  command: x", 4, "can't go with config"),
        ("> mcp:\n  args: x", 2, "exactly one"),
        ("> mcp:\n  url: ftp://me:hunter2@127.0.0.1", 3, "must start with http"),
        ("> mcp:\n  command: x\n  args: it's", 4, "can't be read"),
        ("> mcp:\n  command: x\n  env: KEY=hunter2", 4, "env takes a block"),
        ("> mcp:\n  command: x\n  env:\n    KEY=hunter2", 5, "has no key"),
        ("> mcp:\n  command: x\n    KEY: hunter2", 4, "takes no block"),
        ("> mcp:\n  command: x\n  env:\n    KEY: hunter2${ABSENT}", 5, "${ABSENT} has no value"),
    ],
)
def test_a_mistake_is_located_and_shows_no_value(body, line, problem):
    message = refusal(source(body))
    assert message.startswith(f"<program>:{line}:")
    assert problem in message and "hunter2" not in message


def test_a_child_that_widens_the_ceiling_is_shown_its_line(tmp_path):
    parent = source(f"> subagent: b\n> settings:\n  cwd: {tmp_path}")
    message = refusal(f"{parent}\n> profile: b:\n  > settings:\n    seed: 1\n    cwd: ..")
    assert message.startswith("<program>:8:5: The cwd of 'b'")
