import logging
import secrets
import traceback
from contextlib import closing

import psycopg
import pytest
import trio

from kedi_actors import ApprovalDecision, Profile, RunLost, StateError, SubagentCancelled, tool
from kedi_actors.runtime.run import Run
from kedi_actors.store import shared
from kedi_actors.store.location import database_at
from kedi_actors.store.shared import new_holder
from kedi_actors.store.tables import Tables
from kedi_actors.testing import call
from kedi_actors.transcript import Notice
from tests.database.outages import Cut, Full, NoSpace, Proxy
from tests.database.postgres import PASSWORD, Postgres
from tests.database.test_attach import Deferring, first_approval
from tests.database.test_recovery import boss, lost, recovered
from tests.database.test_sessions import never
from tests.database.test_stops import Stubborn
from tests.database.workers import Bank, by_results, report, shared_of, until, worker


@pytest.fixture(params=["full", "no space", "broken", "silent"])
async def outage(request, nursery, postgres, tmp_path, monkeypatch, caplog):
    """Whatever waited for the store's patience, or for the server's, would hang its test."""
    caplog.set_level(logging.DEBUG, "kedi_actors")
    monkeypatch.setattr(shared, "TICK_SECONDS", 0.05)
    monkeypatch.setattr(shared, "PATIENCE_SECONDS", 300)
    monkeypatch.setattr("kedi_actors.store.postgres.SILENCE_SECONDS", 300)
    if request.param == "full":
        return Full(tmp_path, monkeypatch)
    if request.param == "no space":
        return NoSpace(postgres)
    await nursery.start((proxy := Proxy(postgres, request.param)).serve)
    return proxy


class Payer:
    """Its model is about to ask for a payment, in a reply that needs room, when `then` happens."""

    def __init__(self, then):
        self.paid = []

        @tool(library="trio")
        async def pay():
            self.paid.append(True)
            return "paid"

        def ask(request):
            then()
            return [secrets.token_hex(15_000), call("pay")]

        self.profile = Profile("a", model=by_results(ask, report), tools=[pay], approval="allow")


async def until_held_up(runtime, outage=None):
    """The call is waiting for its commit, which the store has tried in vain."""
    await until(lambda: [t.waiting_on for t in runtime.statistics().tasks] == ["commit of pay"])
    store = shared_of(runtime).store()
    await until(lambda: store.failure or (isinstance(outage, Proxy) and outage.is_holding_up))


async def stored(store, payer):
    async with worker(store, payer.profile).subagents(owner="ann", recover=True) as agents:
        [job] = agents.tasks()
        return await job.wait()


async def test_a_call_waits_for_the_database_and_the_run_goes_on_when_it_is_back(outage):
    payer = Payer(outage.begin)
    async with (runtime := worker(outage.store, payer.profile)).subagents(owner="ann") as agents:
        job = await agents.start("a", "Go.")
        await until_held_up(runtime, outage)
        assert not payer.paid
        outage.end()
        result = await job.wait()
    assert (await stored(outage.store, payer)).transcript == result.transcript
    assert payer.paid == [True]


async def test_a_stop_works_meanwhile_and_is_stored_afterwards(outage, monkeypatch):
    monkeypatch.setattr("kedi_actors.runtime.commits.STOP_SECONDS", 0.1)
    payer = Payer(outage.begin)
    async with (runtime := worker(outage.store, payer.profile)).subagents(owner="ann") as agents:
        job = await agents.start("a", "Go.")
        await until_held_up(runtime, outage)
        assert await job.cancel() and job.status == "cancelled"
        outage.end()
        with pytest.raises(SubagentCancelled) as stop:
            await job.wait()
    assert [each.status for each in stop.value.transcript.results] == ["not_started"]
    with pytest.raises(SubagentCancelled):
        await stored(outage.store, payer)
    assert not payer.paid


async def test_a_long_outage_fails_the_run_and_closes_its_scope_in_one_wait(
    outage, clock, nursery, monkeypatch, caplog
):
    async def let_one_wait_pass():
        await until_held_up(runtime, outage)
        clock.jump(300)

    monkeypatch.setattr(shared, "PATIENCE_SECONDS", 300)
    runtime = worker(outage.store, (payer := Payer(outage.begin)).profile)
    nursery.start_soon(let_one_wait_pass)
    with pytest.raises(StateError, match="That has lasted for 300 s") as failure:
        await runtime.run("a", "Go.", owner="ann")
    assert not payer.paid
    said = {Full: "database or disk is full", NoSpace: "No space left on device"}
    assert said.get(type(outage), "") in str(failure.value)
    outage.end()
    shown = traceback.TracebackException.from_exception(failure.value, capture_locals=True)
    ours = [f for f in shown.stack if "/tests/" not in f.filename]
    assert PASSWORD not in f"{[f.locals for f in ours]}{traceback.format_exception(failure.value)}"
    assert PASSWORD not in caplog.text


async def test_a_run_goes_on_after_the_server_has_crashed_and_restarted(monkeypatch):
    monkeypatch.setattr(shared, "PATIENCE_SECONDS", 300)
    with Postgres() as server:
        payer, store = Payer(server.stop), server.new_store()
        async with (runtime := worker(store, payer.profile)).subagents(owner="ann") as agents:
            job = await agents.start("a", "Go.")
            await until_held_up(runtime)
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


def test_a_transaction_whose_rollback_failed_is_not_committed_by_the_next(tmp_path):
    with closing(database_at(f"sqlite:///{tmp_path}/a.db").connection(1)) as connection:
        with connection.transaction(writes=True) as db:
            db.execute("CREATE TABLE halves (a)")
        db.execute_all([("BEGIN", ()), ("INSERT INTO halves VALUES (1)", ())])
        with connection.transaction(writes=False) as db:
            assert db.execute("SELECT a FROM halves") == []


async def test_a_broken_connection_is_replaced_without_waiting_for_a_tick(store, monkeypatch):
    monkeypatch.setattr(shared, "TICK_SECONDS", 3600)
    bank = Bank(is_open=True)
    async with worker(store, bank.payer()) as runtime:
        cut = Cut(runtime, "SELECT 1 FROM kedi_entries", lasts=False)
        assert (await runtime.run("payer", "Go.")).output == "paid 5"
    assert cut.has_broken and bank.paid == [5]


async def test_a_store_that_closes_just_after_a_failure_still_makes_its_last_commit(store):
    payer = Bank(is_open=True).payer()
    async with worker(store, payer) as runtime:
        async with runtime.subagents(owner="ann") as agents:
            await (job := await agents.start("payer", "Go.")).wait()
        (cut := Cut(runtime)).begin()
        await until(lambda: cut.shared.failure)
        job._run.conversation.add(Notice("Late."))  # As a straggler's result would be.
        cut.end()
    async with worker(store, payer).subagents(owner="ann") as agents:
        assert (await agents.attach(job.run_id)).transcript[-1].text == "Late."


async def test_a_decision_counts_though_its_commit_was_never_acknowledged(store):
    case = Deferring()
    here, there = (worker(store, *case.profiles) for _ in range(2))
    async with here.subagents(owner="ann") as ours, there.subagents(owner="ann") as theirs:
        job = await ours.start("boss", "Go.")
        request = await first_approval(theirs)
        cut = Cut(there, "SELECT 1 FROM kedi_approvals WHERE decision IS NOT NULL")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(request.resolve, ApprovalDecision.allow())
            await job.wait()
            cut.end()
    assert cut.has_broken and case.bank.paid == [5]


async def test_so_does_the_cancelling_of_a_lost_run(store):
    bank = Bank()
    run_id = await lost(worker(store, bank.payer()), "payer", lambda: bank.paid)
    async with (runtime := worker(store, bank.payer())).subagents(owner="ann") as agents:
        cut = Cut(runtime, "SELECT 1 FROM kedi_conversations WHERE unfinished = 0", lasts=False)
        assert await (await agents.attach(run_id)).cancel() and cut.has_broken


async def test_so_does_a_result_that_another_worker_has_gone_on_from(store):
    payer = Bank(is_open=True).payer()
    async with (runtime := worker(store, payer)).subagents(owner="ann") as agents:
        cut = Cut(runtime, "SELECT 1 FROM kedi_conversations WHERE unfinished = 0")
        job = await agents.start("payer", "Go.")
        await until(lambda: cut.has_broken)
        async with worker(store, payer).subagents(owner="ann") as theirs:
            later = await (await theirs.tasks()[0].follow_up("More.")).wait()
        cut.end()
        assert (await job.wait()).output == "paid 5"
        assert (await agents.attach(later.run_id)).transcript == later.transcript


@pytest.mark.parametrize("place", [0, 1], ids=["running", "queued"])
async def test_the_answer_to_a_cancel_is_committed_along_with_the_ending(store, monkeypatch, place):
    bank = Bank()
    here, there = (worker(store, bank.payer()) for _ in range(2))
    async with (
        here.subagents(owner="ann", fail_closed=False, max_running=1) as ours,
        there.subagents(owner="ann") as theirs,
    ):
        job = [await ours.start("payer", "Go.") for _ in range(2)][place]
        await until(lambda: bank.paid)
        cut = Cut(here, "SELECT 1 FROM kedi_conversations WHERE unfinished = 0")
        with monkeypatch.context() as patched:
            patched.setattr(Run, "wait", never)  # The commit may come before any waiter wakes.
            was_first = await (await theirs.attach(job.run_id)).cancel()
        await until(lambda: cut.has_broken)
        cut.end()
    assert was_first


async def test_a_message_that_was_rejected_is_not_delivered_when_its_holder_comes_back(
    postgres, monkeypatch
):
    monkeypatch.setattr("kedi_actors.runtime.shared.attached.TAKEOVER_SECONDS", 0)
    store, bank = postgres.new_store(), Bank()
    profiles = boss("payer"), (payer := bank.payer())
    async with (runtime := worker(store, *profiles)).subagents(owner="ann") as agents:
        job = await agents.start("boss", "Go.")
        await until(lambda: bank.paid)
        cut = Cut(runtime, "SELECT 1 FROM kedi_commands WHERE answer <> ''", is_committed=False)
        async with worker(store, *profiles).subagents("boss", owner="ann") as theirs:
            child = await theirs.attach(runtime.statistics().tasks[-1].run_id)
            assert (await child.send("Rejected.")).reason == "task_finished"
        cut.end()
        bank.open.set()
        with pytest.raises(RunLost):
            await job.wait()
        await recovered(worker(store, *profiles))  # So it has let go of the parent too.
    assert "Rejected." not in str(payer.model.requests[-1].user_texts) and bank.paid == [5]


async def test_a_command_is_carried_out_once_though_its_sender_is_cut_off_meanwhile(postgres):
    async def cancel():
        assert await (await theirs.attach(job.run_id)).cancel()

    async def until_seen(is_alive):
        holder = shared_of(first.runtime)
        while await holder.store().use(lambda t: t.is_alive(cut.shared._holder)) != is_alive:
            pass
        for _ in range(2):  # The look comes after the first.
            holder.store().look_now()
            await holder.store().use(Tables.all_ids)

    first = Stubborn(store := postgres.new_store())
    there = worker(store, *first.profiles)
    async with (
        first.runtime.subagents(owner="ann", fail_closed=False) as ours,
        there.subagents(owner="ann") as theirs,
        trio.open_nursery() as nursery,
    ):
        job = await ours.start("a", "Go.")
        await first.entered.wait()
        nursery.start_soon(cancel)
        try:
            await until(lambda: first.runtime.statistics().tasks[0].waiting_on == "teardown")
            (cut := Cut(there)).begin()
            await until_seen(is_alive=False)
            cut.end()
            await until_seen(is_alive=True)
        finally:
            first.released.set()
