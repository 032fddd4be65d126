import logging
import secrets
import traceback
from contextlib import closing

import psycopg
import pytest
import trio

from kedi_actors import Profile, StateError, SubagentCancelled, tool
from kedi_actors.store import shared
from kedi_actors.store.location import database_at
from kedi_actors.store.shared import new_holder
from kedi_actors.testing import call
from tests.database.outages import Full, NoSpace, Proxy
from tests.database.postgres import PASSWORD, Postgres
from tests.database.workers import by_results, report, until, worker


@pytest.fixture(params=["full", "no space", "broken", "silent"])
async def outage(request, nursery, postgres, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "kedi_actors")
    monkeypatch.setattr(shared, "TICK_SECONDS", 0.05)
    if request.param == "full":
        return Full(tmp_path, monkeypatch)
    if request.param == "no space":
        return NoSpace(postgres)
    await nursery.start((proxy := Proxy(postgres, request.param)).serve)
    return proxy


class Payer:
    """Its model is about to ask for a payment, in a reply that needs room, when `then` happens."""

    def __init__(self, then):
        self.paid, self.is_asking = [], False

        @tool(library="trio")
        async def pay():
            self.paid.append(True)
            return "paid"

        def ask(request):
            then()
            self.is_asking = True
            return [secrets.token_hex(15_000), call("pay")]

        self.profile = Profile("a", model=by_results(ask, report), tools=[pay], approval="allow")


async def stored(store, payer):
    async with worker(store, payer.profile).subagents(owner="ann", recover=True) as agents:
        [job] = agents.tasks()
        return await job.wait()


async def test_a_call_waits_for_the_database_and_the_run_goes_on_when_it_is_back(outage):
    payer = Payer(outage.begin)
    async with worker(outage.store, payer.profile).subagents(owner="ann") as agents:
        job = await agents.start("a", "Go.")
        await until(lambda: payer.is_asking)
        await trio.sleep(0.2)
        assert not payer.paid
        outage.end()
        with trio.fail_after(4):
            result = await job.wait()
    assert (await stored(outage.store, payer)).transcript == result.transcript
    assert payer.paid == [True]


async def test_a_stop_works_meanwhile_and_is_stored_afterwards(outage, monkeypatch):
    monkeypatch.setattr("kedi_actors.runtime.commits.STOP_SECONDS", 0.1)
    payer = Payer(outage.begin)
    async with worker(outage.store, payer.profile).subagents(owner="ann") as agents:
        job = await agents.start("a", "Go.")
        await until(lambda: payer.is_asking)
        await trio.sleep(0.05)
        with trio.fail_after(4):
            assert await job.cancel() and job.status == "cancelled"
        outage.end()
        with pytest.raises(SubagentCancelled) as stop:
            await job.wait()
    assert [each.status for each in stop.value.transcript.results] == ["not_started"]
    with pytest.raises(SubagentCancelled):
        await stored(outage.store, payer)
    assert not payer.paid


async def test_a_long_outage_fails_the_run_and_closes_its_scope_in_one_wait(
    outage, monkeypatch, caplog
):
    def begin():
        monkeypatch.setattr(shared, "PATIENCE_SECONDS", 1)
        began.append(trio.current_time())
        outage.begin()

    began, payer = [], Payer(begin)
    with pytest.raises(StateError, match="That has lasted for 1 s") as failure:
        await worker(outage.store, payer.profile).run("a", "Go.", owner="ann")
    assert trio.current_time() - began[0] < 3 and not payer.paid
    said = {Full: "database or disk is full", NoSpace: "No space left on device"}
    assert said.get(type(outage), "") in str(failure.value)
    outage.end()
    shown = traceback.TracebackException.from_exception(failure.value, capture_locals=True)
    ours = [f for f in shown.stack if "/tests/" not in f.filename]
    assert PASSWORD not in f"{[f.locals for f in ours]}{traceback.format_exception(failure.value)}"
    assert PASSWORD not in caplog.text


async def test_a_run_goes_on_after_the_server_has_crashed_and_restarted():
    with Postgres() as server:
        payer, store = Payer(server.stop), server.new_store()
        async with worker(store, payer.profile).subagents(owner="ann") as agents:
            job = await agents.start("a", "Go.")
            await until(lambda: payer.is_asking)
            await trio.sleep(0.1)
            assert not payer.paid
            await trio.to_thread.run_sync(server.start)
            assert (await job.wait()).output == "paid"
        assert (await stored(store, payer)).output == "paid" and payer.paid == [True]


@pytest.mark.parametrize("writes", [False, True])
def test_a_connection_that_is_left_in_the_middle_of_a_command_is_replaced(
    postgres, monkeypatch, writes
):
    def fail_once_sent(command, *_, **__):
        """As psycopg does if it sees a socket's error before libpq has, which stays "open"."""
        monkeypatch.undo()
        next(command)
        raise psycopg.OperationalError("connection socket closed")

    with closing(database_at(postgres.new_store()).connection(new_holder())) as connection:
        with (
            pytest.raises(StateError, match="connection socket closed"),
            connection.transaction(writes=writes) as db,
        ):
            monkeypatch.setattr(psycopg.waiting, "wait", fail_once_sent)
            db.execute("SELECT pg_sleep(60)")
        with connection.transaction(writes=writes) as db:
            assert db.execute("SELECT 1") == [(1,)]
