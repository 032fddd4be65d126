import asyncio
import os
import socket
import stat
import traceback
from contextlib import closing

import pytest
import trio

from kedi_actors import Profile, ProfileError, RunLost, StateError
from kedi_actors.runtime.owner import Owner
from kedi_actors.store.location import database_at
from kedi_actors.testing import ScriptedModel, call
from tests.database.postgres import PASSWORD
from tests.database.workers import Bank, by_results, die, report, shared_of, until, worker

HELLO = Profile("a", model=ScriptedModel("Hello."))


def sql(store, statement):
    connection = database_at(store).connection(1)
    with closing(connection), connection.transaction(writes=True) as db:
        return db.execute(statement)


def rows(store):
    tables = "conversations", "entries", "runs", "commands", "approvals"
    counts = " + ".join(f"(SELECT count(*) FROM kedi_{each})" for each in tables)
    return sql(store, f"SELECT {counts}")[0][0]


async def test_all_of_sqlites_files_are_for_their_owner_alone(tmp_path):
    mask = os.umask(0)
    try:
        async with worker(f"sqlite:///{tmp_path}/new/agents.db", HELLO).subagents() as agents:
            await (await agents.start("a", "Go.")).wait()
            modes = {each.name: stat.S_IMODE(each.stat().st_mode) for each in tmp_path.rglob("*")}
    finally:
        os.umask(mask)
    assert "agents.db-wal" in modes and not any(mode & 0o077 for mode in modes.values()), modes


async def test_the_files_of_a_killed_worker_are_cleared_away(tmp_path):
    (holders := tmp_path / "agents.db-holders").mkdir()
    for name in ("7", "7.bell"):
        (holders / name).touch()
    await worker(f"sqlite:///{tmp_path}/agents.db", HELLO).run("a", "Go.")
    assert not list(holders.glob("[0-9]*"))


async def test_a_newer_schema_is_refused(store):
    await worker(store, HELLO).run("a", "Go.")
    sql(store, "UPDATE kedi_schema SET version = 99")
    with pytest.raises(StateError, match="has version 99"):
        await worker(store, HELLO).run("a", "Go.")


@pytest.mark.parametrize("content", [b"notes\n", b'{"version": 2}\n' * 100])
async def test_a_file_that_is_no_database_is_refused_and_left_alone(tmp_path, content):
    (file := tmp_path / "agents.db").write_bytes(content)
    with pytest.raises(StateError, match=r"agents\.db can't be used: file is not a database"):
        await worker(f"sqlite:///{file}", HELLO).run("a", "Go.")
    assert (list(tmp_path.iterdir()), file.read_bytes()) == ([file], content)


@pytest.mark.parametrize(
    "url",
    [
        "agents.db",
        "sqlite://agents.db",
        "sqlite:///:memory:",
        "sqlite:///a\0b",
        "mysql://kedi:s3cret@127.0.0.1/db",
        "postgresql://kedi:s3cret%zz@127.0.0.1/db",
        "postgresql://kedi:a@s3cret@127.0.0.1/db",
        "postgresql://kedi:s3cret/a@127.0.0.1/db",
        "postgresql://kedi:s3cret@127.0.0.1/db?nonsense=1",
        "postgresql://kedi:s3cret\0@127.0.0.1/db",
    ],
)
def test_a_bad_url_is_refused_without_being_quoted(url):
    with pytest.raises(ProfileError, match="store") as refusal:
        worker(url, HELLO)
    assert "s3cret" not in "".join(traceback.format_exception(refusal.value))


async def test_a_server_that_refuses_is_named_without_the_password(postgres):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = postgres.url("postgres")
        for wrong, said in (
            (url.replace(PASSWORD, f"{PASSWORD}x"), "authentication failed"),
            (postgres.url("missing"), "does not exist"),
            (url.replace(f":{postgres.port}/", f":{closed.getsockname()[1]}/"), "refused"),
        ):
            with pytest.raises(StateError, match=said) as refusal:
                await worker(wrong, HELLO).run("a", "Go.")
            assert PASSWORD not in "".join(traceback.format_exception(refusal.value))


async def test_many_open_an_empty_database_at_once(store):
    async with trio.open_nursery() as nursery:
        for _ in range(6):
            nursery.start_soon(worker(store, HELLO).run, "a", "Go.")
    assert sql(store, "SELECT count(*) FROM kedi_conversations") == [(6,)]


def tree(bank):
    model = by_results(call("delegate_task", subagent="payer", task="Pay."), report)
    return Profile("boss", model=model, subagents=["payer"], approval="allow"), bank.payer()


async def test_forget_waits_for_other_workers_and_then_deletes_whole_trees(store):
    bank = Bank()
    async with (runtime := worker(store, *tree(bank))).subagents(
        owner="ann", fail_closed=False
    ) as agents:
        await agents.start("boss", "Go.")
        await until(lambda: bank.paid)
        with pytest.raises(StateError, match="another process"):
            await worker(store, HELLO).forget("ann")
        await die(runtime)
    await worker(store, HELLO).forget("ann")
    assert rows(store) == 0


async def test_a_worker_that_was_cut_off_cannot_bring_back_what_has_been_forgotten(store):
    bank = Bank()
    model = by_results(call("pay", amount=1), call("pay", amount=2), report)
    runtime = worker(store, Profile("a", model=model, tools=[bank.pay], approval="allow"))
    async with runtime.subagents(owner="ann") as agents:
        job = await agents.start("a", "Go.")
        await until(lambda: bank.paid)
        await shared_of(runtime).flush()
        sql(store, "UPDATE kedi_conversations SET held = 0")  # As if its lock had been dropped.
        await worker(store, HELLO).forget("ann")
        bank.open.set()
        with pytest.raises(RunLost):
            await job.wait()
    assert (bank.paid, rows(store)) == ([1], 0)


async def test_nor_can_it_store_a_new_child_of_what_has_been_forgotten(store, monkeypatch):
    async def forget_first(*arguments):
        await shared.flush()
        await shared.store().use(lambda tables: tables.forget("ann"), writes=True)
        return await delegate(*arguments)

    delegate, runtime = Owner.delegate, worker(store, *tree(Bank()))
    monkeypatch.setattr(Owner, "delegate", forget_first)
    async with runtime.subagents(owner="ann") as agents:
        shared = shared_of(runtime)
        with pytest.raises(RunLost):
            await (await agents.start("boss", "Go.")).wait()
    assert rows(store) == 0


async def test_retention_deletes_what_has_ended_and_keeps_a_lost_tree_whole(store):
    bank = Bank()
    await worker(store, HELLO).run("a", "Go.", owner="ann")
    async with (runtime := worker(store, *tree(bank))).subagents(fail_closed=False) as agents:
        await agents.start("boss", "Go.")
        await until(lambda: bank.paid)
        await die(runtime)
    sql(store, "UPDATE kedi_conversations SET changed = changed - 100")
    async with worker(store, HELLO, subagent_state_retention=50).subagents(owner="ann") as agents:
        assert agents.tasks() == []
    assert sql(store, "SELECT unfinished FROM kedi_conversations") == [(1,), (1,)]


@pytest.mark.parametrize("bridge", ["trio-asyncio", "thread"])
def test_asyncio_hosts_steer_and_hand_over(store, bridge, patient):
    async def main():
        asked = asyncio.Event()

        async def hang(request):
            asked.set()
            await asyncio.Event().wait()

        def runtime(step):
            return worker(store, Profile("a", model=ScriptedModel(step)), bridge=bridge)

        async with runtime(lambda request: request.user_texts[-1]).subagents(
            owner="ann", recover=True
        ) as other:
            async with runtime(hang).subagents(owner="ann") as agents:
                job = await other.attach((await agents.start("a", "Go.")).run_id)
                await asked.wait()
                assert (await job.send("Hurry.")).status == "queued"
                await agents.hand_over()
            return (await job.wait()).output

    assert asyncio.run(main()) == "Hurry."
