import sys

import psutil
import pytest
import trio

from kedi_actors import ProfileError
from kedi_actors.processes import peer, process_tree


def python(source):
    return peer.open_peer([sys.executable, "-uc", source], cwd=None, env={})


def is_gone(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


async def test_lines_go_both_ways_and_a_crash_leaves_its_last_words():
    source = "import sys; print(input().upper()); sys.stderr.write('x' * 10**6); sys.exit('Bye.')"
    async with python(source) as child:
        child.send("żółw")
        assert [line.decode() async for line in child.lines] == ["ŻÓŁW"]
        child.send("Anyone there?")

    assert child.last_words().startswith("It exited with status 1.")
    assert child.last_words().endswith('xxBye."') and len(child.last_words()) < 2100


@pytest.mark.parametrize(("detached", "then"), [(True, "time.sleep(60)"), (False, "os._exit(1)")])
async def test_no_descendant_is_left_though_it_ignores_sigterm(detached, then, monkeypatch):
    monkeypatch.setattr(process_tree, "STEP_SECONDS", 0.3)
    source = (
        "import os, signal, subprocess, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); "
        f"print(subprocess.Popen(['sleep', '60'], start_new_session={detached}).pid); {then}"
    )
    with trio.CancelScope() as scope:
        async with python(source) as child:
            grandchild = int(await child.lines.receive())
            scope.cancel()

    assert child.process.returncode is not None and is_gone(grandchild)


async def test_a_line_with_no_end_stops_it(monkeypatch):
    monkeypatch.setattr(peer, "LINE_BYTES", 1 << 20)
    async with python("print('x' * 2**21, end=''); input()") as child:
        assert [line async for line in child.lines] == []
    assert "message over 1 MiB" in child.last_words()


async def test_a_missing_program_is_named():
    with pytest.raises(ProfileError, match=r"No such file.*'no-such-program'"):
        async with peer.open_peer(["no-such-program"], cwd=None, env={}):
            pass
