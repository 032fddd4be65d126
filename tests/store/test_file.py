import errno
import os
import stat
import threading

import pytest
import trio

from kedi_actors import KediRuntime, Profile, ProfileError, StateError
from kedi_actors.store import disk, file
from kedi_actors.testing import ScriptedModel, call
from tests.actors.tools import Agent
from tests.programs import run_program
from tests.store.fixtures import App, stored_runs


class NotJson(Agent):
    async def run(self, turn):
        turn.save_session({"socket": object()})
        await super().run(turn)


async def test_a_result_is_on_disk_and_private_once_wait_returns(path):
    before = os.umask(0)
    try:
        async with App(path).scope() as agents:
            await (await agents.start("echo", "One.")).wait()
            assert stored_runs(path)[0]["result"]["task_summary"] == "One."
    finally:
        os.umask(before)
    assert {stat.S_IMODE(each.stat().st_mode) for each in path.parent.iterdir()} == {0o600}


async def test_a_thousand_runs_take_few_writes_and_none_on_trios_thread(path, monkeypatch):
    threads, replace = [], disk.replace

    def counted(*arguments):
        threads.append(threading.current_thread())
        replace(*arguments)

    monkeypatch.setattr(disk, "replace", counted)
    async with App(path).scope(parent=None) as agents:
        for job in [await agents.start("echo", str(number)) for number in range(1000)]:
            await job.wait()

    assert [each.runs[0].status for each in file.read(path)] == ["completed"] * 1000
    assert len(threads) < 250
    assert threading.current_thread() not in threads


async def test_the_file_is_locked_while_a_runtime_has_it_open(path):
    async with App(path).runtime:
        with pytest.raises(StateError, match="in use by another runtime"):
            await App(path).complete()
    assert (await App(path).complete()).output == "One."


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"version": 2', '"version": 3', "format version 3"),
        ('"version": 2', '"version": true', "format version True"),
        ('"kedi-actors-state"', '"recipes"', "not a kedi-actors state file"),
        ('"completed"', '"paused"', r"paused not in .*conversations\[0\].runs\[0\].status"),
        ('"completed"', '"failed"', "don't fit the status"),
        ('"revision": 0', '"revision": "0"', "expected int, not str"),
        ('"revision": 0, ', "", "required field is missing"),
        ('"revision": 0', '"revision": 0, "colour": 1', "colour"),
        ('"final_result": null', '"final_result": NaN', "not valid JSON"),
        ('"final_result": null', '"final_result": 1e999', "not valid JSON"),
        ('"cost_usd": 0.0', '"cost_usd": "0"', "expected float, not str"),
        ("\n]}", '], "conversations": {}}', "expected list, not dict"),
        ("\n]}", "", "not valid JSON"),
        pytest.param("\n]}", "," + "[" * 100_000, "not valid JSON", id="deep"),
    ],
)
async def test_a_bad_file_fails_loudly_and_is_left_alone(path, old, new, complaint):
    await App(path).complete()
    path.write_text(content := path.read_text().replace(old, new))
    for _ in range(2):  # The failure must not leave it locked.
        with pytest.raises(StateError, match=complaint):
            await App(path).complete()
    assert path.read_text() == content


async def test_a_file_saved_by_an_editor_reads_the_same(path):
    done = await App(path).complete()
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    async with App(path).scope() as agents:
        assert await agents.tasks()[0].wait() == done


async def test_a_folder_in_its_place_is_named(path):
    path.mkdir(parents=True)
    with pytest.raises(StateError, match="Is a directory"):
        await App(path).complete()


async def test_state_that_is_not_json_fails_its_own_wait_and_spares_the_rest(path):
    async with App(path, adapter=NotJson()).scope() as agents:
        job = await agents.start("echo", "One.")
        with pytest.raises(StateError, match="state isn't JSON"):
            await job.wait()
        assert (await (await agents.start("counter", "Count.")).wait()).output == {1, 2}
    assert [run["status"] for run in stored_runs(path)][-1] == "completed"
    assert "socket" not in path.read_text()


async def test_a_full_disk_fails_loudly_and_the_result_is_kept_for_the_next_wait(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    await App(path).complete()
    content = path.read_bytes()
    async with App(path).scope() as agents:
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", full)
            job = await agents.start("echo", "Two.")
            with pytest.raises(StateError, match="No space left on device"):
                await job.wait()
            assert path.read_bytes() == content
            assert not await trio.Path(f"{path}.tmp").exists()
        assert (await job.wait()).output == "Two."
    assert len(stored_runs(path)) == 2

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StateError, match="No space left"):
        async with App(path).scope(fail_closed=False) as agents:
            await agents.start("echo", "Never waited for.")


def test_a_writer_killed_at_a_hundred_random_moments_loses_no_returned_result(path):
    done = run_program(f"""
        import os, random, signal, time, trio
        from pathlib import Path
        from kedi_actors.store import file
        from tests.store.fixtures import App

        file.MAX_IDLE = 4  # So that most writes also move conversations out.
        path, returned, moments = Path({str(path)!r}), set(), random.Random(4)
        app = App(path)

        async def write(pipe):
            async def keep_going():
                while True:
                    done = await (await agents.start("echo", "One.")).wait()
                    os.write(pipe, done.run_id.encode() + b"\\n")

            async with app.scope(None, None) as agents, trio.open_nursery() as nursery:
                os.write(pipe, b"open\\n")
                for _ in range(2):
                    nursery.start_soon(keep_going)

        for _ in range(100):
            reader, pipe = os.pipe()
            if not (pid := os.fork()):
                trio.run(write, pipe)
            os.close(pipe)
            with open(reader) as lines:
                assert next(lines) == "open\\n"
                returned.add(next(lines).strip())
                time.sleep(moments.uniform(0, 0.015))
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
                returned.update(map(str.strip, lines))
        assert returned <= {{r.run_id for c in file.read(path) for r in c.runs if r.result}}
        print(len(returned) >= 100)
    """)
    assert (done.stdout, done.stderr) == ("True\n", "")


async def test_state_that_is_not_json_is_raised_above_a_child_that_only_a_model_waits_for(path):
    lead = ScriptedModel(call("delegate_task", subagent="echo", task="One."), "Done.")
    with pytest.raises(StateError, match="state isn't JSON"):
        await App(path, lead=lead, adapter=NotJson()).runtime.run("lead", "Go.")


def test_a_path_in_the_home_of_no_user_is_refused():
    with pytest.raises(ProfileError, match="No home folder is known"):
        KediRuntime([Profile("a")], subagent_state_path="~no-such-user/runs.json")
