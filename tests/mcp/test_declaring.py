import re

import pytest

from kedi_actors import CapabilityError, McpServer, Profile, ProfileError
from tests.api.profiles import adapter_without, scripted
from tests.api.test_imports import loaded_by

URL = "http://127.0.0.1/mcp"


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({}, "exactly one"),
        ({"command": "x", "url": URL}, "exactly one"),
        ({"command": " "}, "command is blank"),
        ({"command": ["x", "hunter2"]}, "one string for each word"),
        ({"command": "x", "args": "-y hunter2"}, "args must be a list"),
        ({"command": "x", "args": [80]}, "this int isn't"),
        ({"command": "x", "env": ["KEY=hunter2"]}, "env must be a dict"),
        ({"command": "x", "env": {"KEY=hunter2": ""}}, "A name in env"),
        ({"command": "x", "env": {"KEY": None}}, "'KEY' in env"),
        ({"command": "x", "headers": {"Key": "hunter2"}}, "headers go with a url"),
        ({"url": URL, "env": {"KEY": "hunter2"}}, "go with a command"),
        ({"url": URL, "headers": {"Key": "hunter2\n"}}, "one line of ASCII"),
        ({"command": "x", "type": "stdio"}, "use McpServer.from_config"),
        ({"command": "x", "name": ""}, "name must be a word"),
        ({"command": "x", "tools": "read"}, "tools must be a list"),
        ({"command": "x", "read_only": [1]}, "read_only must be a list"),
        ({"url": "ws://me:hunter2@127.0.0.1"}, "must start with http"),
        ({"url": "http://me:hunter2/x@127.0.0.1"}, "Percent-encode"),
    ],
)
def test_a_mistake_is_named_without_quoting_a_value(fields, problem):
    with pytest.raises(ProfileError, match=re.escape(problem)) as raised:
        McpServer(**fields)
    assert "hunter2" not in str(raised.value)
    assert raised.value.__context__ is None


def test_a_repr_shows_no_secret():
    web = McpServer(url="https://me:hunter2@example.test/s3cret?key=k3y", headers={"A": "b"})
    local = McpServer(command="db", args=["pg://me:hunter2@host/db"], env={"KEY": "hunter3"})
    assert repr(web) == "<McpServer https://example.test>"
    assert repr(local) == "<McpServer db pg://***@host/db>"
    keyed = McpServer(command="db", args=["--api-key", "hunter2", "--token=hunter3", "-v"])
    assert repr(keyed) == "<McpServer db --api-key *** --token=*** -v>"


@pytest.mark.parametrize("mcp", [McpServer(url=URL), [{"env": "hunter2"}], URL])
def test_a_profile_takes_a_list_of_servers(mcp):
    with pytest.raises(ProfileError, match=r"^mcp must be a list of servers. Write mcp=\S+$"):
        Profile("a", mcp=mcp)


def test_an_adapter_without_tools_refuses_servers():
    profile = Profile("a", adapter=adapter_without("supports_tools"), mcp=[McpServer(url=URL)])
    with pytest.raises(CapabilityError, match="mcp servers"):
        scripted(profile)


def test_the_sdk_is_not_loaded_until_a_profile_with_a_server_starts():
    code = """
from kedi_actors import KediRuntime, McpServer, Profile
from kedi_actors.testing import ScriptedAdapter
KediRuntime([Profile("a", mcp=[McpServer(command="x")])], adapter=ScriptedAdapter())
"""
    assert "mcp" not in loaded_by(code)
