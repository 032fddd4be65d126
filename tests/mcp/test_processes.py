import json
import traceback

import pytest
import trio.testing

from kedi_actors import McpServer, ProfileError
from kedi_actors.processes import peer, process_tree
from kedi_actors.testing import call
from tests.mcp.fixtures import alive, appears, play, stdio


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(process_tree, "STEP_SECONDS", 0.3)


def shell(script):
    return McpServer(command="sh", args=["-c", script], env={"KEY": "hunter2"})


async def test_a_server_that_floods_and_dies_is_reported_and_started_again(
    tmp_path, monkeypatch, capfd
):
    monkeypatch.setenv("PARENTS_KEY", "private")
    about, child, _, died, again = await play(
        stdio(),
        [call("about"), call("spawn", detach=False), call("flood")],
        call("die"),
        call("about"),
        cwd=tmp_path,
    )
    about, again = json.loads(about.text), json.loads(again.text)
    assert (about["cwd"], about["env"]["KEY"]) == (str(tmp_path), "hunter2")
    assert "PATH" in about["env"] and "PARENTS_KEY" not in about["env"]
    assert died.is_error and len(died.text) < 3000
    assert "Effects unknown" in died.text and "It exited with status 3." in died.text
    assert died.text.endswith('noise fatal: bad key ***"')
    assert again["pid"] != about["pid"]
    assert not any(map(alive, [about["pid"], again["pid"], int(child.text)]))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("server", "problem"),
    [
        (McpServer(command="./absent -y"), "No such file.*Give its arguments separately"),
        (shell("echo bad key $KEY >&2; exit 2"), r'status 2\. Its output ends: "bad key \*\*\*"'),
        (shell("exec cat /dev/zero"), "a message over 1 MiB"),
    ],
)
async def test_a_server_that_cannot_start_says_why(server, problem, monkeypatch):
    monkeypatch.setattr(peer, "LINE_BYTES", 1 << 20)
    with pytest.raises(ProfileError, match=problem) as raised:
        await play(server)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


async def test_a_server_that_hangs_at_its_start_is_given_up_on(tmp_path, nursery, clock):
    async def wait_a_minute():
        await appears(tmp_path / "spoken")
        await trio.testing.wait_all_tasks_blocked()  # By then its words have been read.
        clock.jump(60)

    nursery.start_soon(wait_a_minute)
    server = shell("echo $$ > pid; echo Log in first; touch spoken; exec sleep 600")
    with pytest.raises(ProfileError, match=r"wasn't ready within 60 s.*Log in first"):
        await play(server, cwd=tmp_path)
    assert not alive(int((tmp_path / "pid").read_text()))
