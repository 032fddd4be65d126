"""No call of any kind starts while its process has reason to doubt that it still holds the tree."""

import time

import psycopg
import pytest

from kedi_actors import Profile, RunLost, tool
from kedi_actors.store import shared
from kedi_actors.store.shared import SharedStore
from kedi_actors.testing import ScriptedModel, call
from tests.database.outages import Proxy
from tests.database.workers import report, until, worker

CALLS = [call("look"), call("pay"), call("send_parent_message", message="Hello.")]
each_call = pytest.mark.parametrize("asked", CALLS, ids=["read-only", "with effects", "built in"])


def runtime_of(store, step, started):
    @tool(risk="read_only", library="trio")
    async def look():
        started.append("look")

    @tool(library="trio")
    async def pay():
        started.append("pay")

    child = Profile("a", model=ScriptedModel(step, report), tools=[look, pay])
    return worker(store, Profile("top", subagents=["a"], approval="allow"), child)


def take_over(store):
    """What the server does to a silent holder, and then what another worker does."""
    with psycopg.connect(store, autocommit=True) as db:
        db.execute(
            "SELECT pg_terminate_backend(pid, 30000) FROM pg_locks, kedi_conversations "
            "WHERE locktype = 'advisory' AND (classid::bigint << 32 | objid::bigint) = holder"
        )
        db.execute("UPDATE kedi_conversations SET holder = 1, serial = serial + 100")


def let_a_minute_pass(monkeypatch):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 60)


async def assert_lost_with_no_call(agents, job, started):
    with pytest.raises(RunLost) as lost:
        await job.wait()
    assert [each.status for each in lost.value.transcript.results] == ["not_started"]
    assert not started and not await agents.receive_messages()


@each_call
async def test_no_call_starts_after_a_pause_that_cost_the_hold(postgres, monkeypatch, asked):
    def pause(request):
        take_over(store)
        let_a_minute_pass(monkeypatch)
        return asked

    monkeypatch.setattr(shared, "TICK_SECONDS", 0.05)
    store, started = postgres.new_store(), []
    async with runtime_of(store, pause, started).subagents(parent="top") as agents:
        await assert_lost_with_no_call(agents, await agents.start("a", "Go."), started)


async def test_no_call_starts_on_the_strength_of_a_commit_from_before_a_pause(
    postgres, monkeypatch
):
    async def saved_and_then_paused(self, ids):
        monkeypatch.setattr(SharedStore, "saved", saved)
        await saved(self, ids)
        take_over(store)
        let_a_minute_pass(monkeypatch)

    def ask(request):
        monkeypatch.setattr(SharedStore, "saved", saved_and_then_paused)
        return call("pay")

    store, started, saved = postgres.new_store(), [], SharedStore.saved
    async with runtime_of(store, ask, started).subagents(parent="top") as agents:
        job = await agents.start("a", "Go.")
        await until(lambda: job.status == "failed" or started)
        await assert_lost_with_no_call(agents, job, started)


@pytest.mark.parametrize("is_taken", [True, False])
async def test_after_a_broken_connection_a_read_only_call_waits_to_learn_who_holds_its_tree(
    postgres, nursery, monkeypatch, caplog, is_taken
):
    async def ask(request):
        proxy.begin()
        await until(lambda: "tried again" in caplog.text)
        return call("look")

    monkeypatch.setattr(shared, "TICK_SECONDS", 0.05)
    await nursery.start((proxy := Proxy(postgres, "broken")).serve)
    runtime = runtime_of(proxy.store, ask, started := [])
    async with runtime.subagents(parent="top") as agents:
        job = await agents.start("a", "Go.")
        await until(lambda: started or "commit of look" in repr(runtime.statistics()))
        assert not started
        proxy.end()
        if is_taken:
            take_over(postgres.url(proxy.store.rpartition("/")[2]))
            await assert_lost_with_no_call(agents, job, started)
        else:
            await job.wait()
            assert started == ["look"]


async def test_a_read_only_call_needs_no_commit_while_the_database_answers(store, monkeypatch):
    async def ask(request):
        [runs] = runtime._state.stored.values()
        await until(lambda: not runs.store().is_in_doubt)
        monkeypatch.setattr(SharedStore, "saved", note)
        return call("look")

    def note(*given):
        started.append("commit")
        return saved(*given)

    monkeypatch.setattr(shared, "TRUST_SECONDS", 1000)
    runtime, saved = runtime_of(store, ask, started := []), SharedStore.saved
    async with runtime.subagents(parent="top") as agents:
        await (await agents.start("a", "Go.")).wait()
    assert started[0] == "look"
