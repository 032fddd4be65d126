"""The state file and the folder beside it, with no runtime."""

import itertools
import json
import os
import stat
import time
from pathlib import Path

import attrs
import pytest

from kedi_actors import StateError
from kedi_actors.store import disk, file, records
from kedi_actors.transcript import Input, Opaque, Reply, Tokens
from tests.store.records import conversation, copy_of_version_1, crowd, on_disk, opened, served


def ids(found):
    return sorted(each.id for each in found)


def in_the_file(path):
    return [each["id"] for each in json.loads(path.read_bytes())["conversations"]]


def test_a_small_store_is_one_file(path):
    with opened(path) as state:
        state.apply(crowd(50))
    assert len(in_the_file(path)) == 50
    assert not Path(f"{path}.d").exists()


@pytest.mark.parametrize("name", ["run_1", "../../x", "/", "\ud800\0", "x" * 5000], ids=len)
def test_an_idle_conversation_moves_out_and_is_still_found(path, name):
    record = conversation(name, name, turns=2)
    deeper = conversation("deeper", name, listed=False)
    before = os.umask(0)
    try:
        with opened(path) as state:
            state.apply([record, deeper, conversation("busy", running=True), *crowd()])
    finally:
        os.umask(before)

    assert name not in in_the_file(path) and "busy" in in_the_file(path)
    with opened(path) as state:
        assert state.listed("lead", name) == state.find(name) == state.find(f"{name}+1") == [record]
        assert state.find("deeper") == [deeper]
        assert state.listed("rival", name) == state.listed("lead", "other") == state.find("") == []
    assert len(list(file.read(path))) == 73
    assert {stat.S_IMODE(each.stat().st_mode) for each in path.parent.rglob("*")} == {0o600, 0o700}
    assert list(path.parent.parent.iterdir()) == [path.parent]


def test_large_runs_are_all_kept_and_a_lookup_reads_only_its_own(path, monkeypatch):
    with opened(path) as state:
        for number in range(12):
            state.apply([conversation(str(number), str(number), said="x" * 100_000)])
            assert path.stat().st_size < file.MAX_IDLE_BYTES + 1000
    read, names = disk.read, []
    monkeypatch.setattr(disk, "read", lambda path: names.append(path) or read(path))
    with opened(path) as state:
        assert ids(state.listed("lead", "0")) == ids(state.find("0")) == ["0"]
    assert len(names) == 3


def test_the_latest_copy_of_a_conversation_is_the_one_that_counts(path):
    later = conversation("a", turns=2)
    with opened(path) as state:
        state.apply([conversation("a", None), *crowd()])
        for changes in ([later], crowd()):
            state.apply(changes)
            assert state.listed("lead", "ticket-7") == state.find("a") == [later]
            assert [each for each in file.read(path) if each.id == "a"] == [later]


def test_each_entry_is_encoded_once_as_a_transcript_grows(path, monkeypatch):
    record, dump, dumped = conversation("a", running=True), records._dump, []
    monkeypatch.setattr(records, "_dump", lambda value: dumped.append(value) or dump(value))
    with opened(path) as state:
        for number in range(5):
            record = attrs.evolve(record, entries=(*record.entries, Input(str(number))))
            state.apply([record])
    with_kind = [value for value in dumped if "kind" in value]
    with opened(path) as state:
        [lost] = state.find("a")
    assert len(with_kind) == 7
    assert (lost.entries, lost.runs[0].error.type) == (record.entries, "RunLost")


@pytest.mark.parametrize("reply", [Reply([Opaque(object())]), Reply("Hi.", Tokens(input=None))])
async def test_what_could_not_be_read_back_is_refused_and_the_rest_is_stored(path, reply):
    async with served(path) as store:
        store.save("bad", lambda: conversation("bad", entries=(reply,)))
        store.save("good", lambda: conversation("good"))
        with pytest.raises(StateError, match="bad can't be stored"):
            await store.saved(["bad"])
        await store.saved(["good"])
    assert in_the_file(path) == ["good"]


async def test_lookups_and_forget_see_what_is_not_yet_written(path):
    async with served(path) as store:
        store.save("a", lambda: conversation("a", None, said="secret"))
        await store.flush()
        adopted = conversation("a", turns=2)
        store.save("a", lambda: adopted, is_progress=True)
        assert await store.listed("lead", "ticket-7") == [await store.find("a+1")] == [adopted]
        await store.forget("ticket-7")
        await store.flush()
        assert await store.find("a") is None
    assert b"secret" not in on_disk(path)


def test_forget_leaves_no_trace_in_the_file_the_folder_or_the_backup(path):
    copy_of_version_1("tree", path)
    with opened(path) as state:
        state.apply([conversation("old", said="secret", turns=2), *crowd()])
        state.apply([conversation("adopted", None, said="secret"), *crowd()])
        state.apply([conversation("adopted", said="secret")])
        others = ids(each for each in file.read(path) if each.owner != "ticket-7")
        state.forget("ticket-7")
        state.forget("nobody")
    assert ids(file.read(path)) == others
    for trace in (b"secret", b"ticket-7", b"Audit the backups."):
        assert trace not in on_disk(path)
    backup = file.read(Path(f"{path}.d/version-1.json"))
    assert {each.owner for each in backup} == {None, "ticket-8"}


def test_only_a_retention_setting_lets_conversations_expire(path):
    old, long_ago = {"said": "secret", "changed": time.time() - 1000}, time.time() - 1000
    os.utime(copy_of_version_1("claude", path), (long_ago, long_ago))
    with opened(path) as state:
        state.apply([conversation("moved", **old), conversation("revived", **old), *crowd()])
        state.apply([conversation("held", **old), conversation("revived")])
    with opened(path, retention=2000) as state:
        assert len(state.listed("lead", "ticket-7")) == 4
    Path(f"{path}.d/swept").unlink()
    with opened(path, retention=500) as state:
        state.apply([conversation("busy", running=True, changed=long_ago), *crowd()])
        assert ids(state.listed("lead", "ticket-7")) == ["busy", "revived"]
    assert len(list(file.read(path))) == 72
    assert b"secret" not in on_disk(path) and b"nightly" not in on_disk(path)


def test_a_damaged_file_in_the_folder_is_named_and_can_be_forgotten(path):
    with opened(path) as state:
        state.apply([conversation("a", said="secret"), *crowd()])
        [damaged] = [p for p in path.parent.rglob("*.json") if b"secret" in p.read_bytes()]
        damaged.write_bytes(damaged.read_bytes()[:-9])
        with pytest.raises(StateError, match=f"{damaged.name} is not valid JSON"):
            state.find("a")
        assert len(state.listed("lead", "crowd")) == 70
        state.forget("ticket-7")
    assert not damaged.exists()


class Crash(BaseException):
    pass


def test_a_crash_at_any_step_of_a_migration_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(file, "MAX_IDLE", 4)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)

    def crashing(step, steps):
        def fail_or_go_on(*arguments):
            if next(steps) == last:
                raise Crash
            return step(*arguments)

        return fail_or_go_on

    for last in itertools.count():
        path = copy_of_version_1("tree", tmp_path / str(last) / "runs.json")
        expected = {each.id: str(each.entries[-1:]) for each in file.read(path)}
        with monkeypatch.context() as patch:
            steps = itertools.count()
            patch.setattr(disk, "create", crashing(disk.create, steps))
            patch.setattr(Path, "replace", crashing(Path.replace, steps))
            try:
                with opened(path):
                    break
            except Crash:
                pass
        assert ids(file.read(path)) == sorted(expected)
        with opened(path) as state:
            assert {key: str(state.find(key)[0].entries[-1:]) for key in expected} == expected
    assert last > 20
