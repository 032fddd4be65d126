import json
import re

import pytest

from kedi_actors import McpServer, ProfileError

URL = "https://example.test/mcp"
SAVED = """{
  // Ours.
  "servers": {
    "café": {"type": "stdio", "command": "${workspaceFolder}/run", "args": ["a, ]", 80,],
             "env": {"KEY": "${env:KEY}", "DEBUG": true, "LEVEL": "${LEVEL:-low}"},
             "autoApprove": ["erase"], "disabledTools": [], "timeout": 60},
    /* "gone": {"command": "x"}, */
    "off": {"command": "${ABSENT}", "disabled": true},
    "web": {"type": "streamable-http", "serverUrl": "https://example.test/mcp",
            "headers": {"Key": "${input:web-key}"}, "tools": ["*"]},
  },
}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_an_editor_saved_it(encoding, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "k")
    (path := tmp_path / ".vscode/mcp.json").parent.mkdir()
    path.write_text(SAVED, encoding, newline="\r\n")
    env = {"KEY": "k", "DEBUG": "true", "LEVEL": "low"}
    assert McpServer.from_config(path, variables={"web-key": "w"}) == [
        McpServer(name="café", command=tmp_path / "run", args=["a, ]", "80"], env=env),
        McpServer(name="web", url=URL, headers={"Key": "w"}),
    ]


def test_a_dict_may_be_the_whole_file_its_servers_or_one_entry():
    entry = {"type": "http", "url": URL}
    named = [McpServer(name="a", url=URL)]
    assert McpServer.from_config({"mcpServers": {"a": entry}, "theme": "dark"}) == named
    assert McpServer.from_config({"a": entry}) == named
    assert McpServer.from_config(entry) == [McpServer(url=URL)]


def test_one_server_can_be_picked_and_narrowed():
    config = {"a": {"command": "a"}, "b": {"url": "${ABSENT}"}}
    assert McpServer.from_config(config, name="a", tools=["x"], read_only=True) == [
        McpServer(name="a", command="a", tools=["x"], read_only=True)
    ]
    with pytest.raises(ProfileError, match="Pick it with name"):
        McpServer.from_config(config, read_only=True)
    with pytest.raises(ProfileError, match="Name one of 'a', 'b'"):
        McpServer.from_config(config, name="c")


def saved(**entry):
    return json.dumps({"mcpServers": {"a": entry}})


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{\n/* a\nb */ "a": hunter2}', "line 3 column 11"),
        ('{"a": {"command": "x"}, "a": {"command": "hunter2"}}', "'a' is given twice"),
        ('{"mcpServers": {}}', "lists no servers"),
        ("[]", "lists no servers"),
        (saved(type="sse", url=URL), "streamable HTTP url"),
        (saved(command="x", cwd="hunter2"), "set the profile's cwd"),
        (saved(command="x", excludeTools=["erase"]), 'List the others under "tools"'),
        (saved(command="x", arg=["hunter2"]), "has 'arg'"),
        (saved(command="x", env={"K": "hunter2${ABSENT}"}), "'a': ${ABSENT} has no value"),
        (saved(command="x", args="-y hunter2"), "'a': args must be a list"),
    ],
)
def test_a_mistake_is_named_without_quoting_a_value(text, problem, tmp_path):
    (tmp_path / "mcp.json").write_text(text)
    with pytest.raises(ProfileError, match=re.escape(problem)) as raised:
        McpServer.from_config(tmp_path / "mcp.json")
    assert "hunter2" not in str(raised.value)
