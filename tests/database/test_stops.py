"""A run that was being torn down when its process ended keeps the ending that it had."""

import pytest
import trio

from kedi_actors import (
    Profile,
    SubagentCancelled,
    SubagentError,
    SubagentFailed,
    SubagentTimeout,
    tool,
)
from kedi_actors.store.tables import Tables
from kedi_actors.testing import call
from tests.database.test_recovery import boss, recovered
from tests.database.workers import by_results, die, shared_of, until, worker


class Stubborn:
    """Its only call holds up any teardown until its process has died."""

    def __init__(self, store):
        self.entered, self.released = trio.Event(), trio.Event()

        @tool(risk="read_only", library="trio")
        async def dawdle():
            self.entered.set()
            with trio.CancelScope(shield=True):
                await self.released.wait()

        self.model = by_results(call("dawdle"), "Went on.")
        self.profiles = Profile("a", model=self.model, tools=[dawdle], timeout=300), boss("a")
        self.runtime = worker(store, *self.profiles, cleanup_timeout=600)

    def stop(self, how):
        [top, *_] = self.runtime._state.live
        if how == "timeout":
            top.task._deadline = trio.current_time()
            top.task.on_deadline()
        elif how == "failure":
            top.task.crash(ValueError("No."))

    async def die_in_teardown(self):
        await until(lambda: self.runtime.statistics().tasks[0].waiting_on == "teardown")
        await die(self.runtime)
        self.released.set()


ENDINGS = {"cancel": SubagentCancelled, "timeout": SubagentTimeout, "failure": SubagentFailed}


async def stopped(store, profile, how):
    first = Stubborn(store)
    async with first.runtime.subagents(owner="ann", fail_closed=False) as agents:
        job = await agents.start(profile, "Go.")
        await first.entered.wait()
        await job.send("Unread.")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(first.die_in_teardown)
            await job.cancel() if how == "cancel" else first.stop(how)
    return first, job.run_id


@pytest.mark.parametrize("how", ENDINGS)
async def test_recovery_ends_a_stopped_tree_and_asks_no_model(store, how):
    first, run_id = await stopped(store, "boss", how)
    with pytest.raises(ENDINGS[how]):
        await recovered(worker(store, *first.profiles))
    assert [len(each.model.requests) for each in first.profiles] == [1, 1]
    async with (runtime := worker(store, *first.profiles)).subagents():
        shared = shared_of(runtime)
        [top] = await shared.store().use(lambda tables: Tables.tree(tables, run_id))
    assert not (top.unfinished or top.in_flight)


async def test_it_has_that_ending_before_any_recovery_and_can_be_resumed(store):
    first, run_id = await stopped(store, "a", "cancel")
    async with worker(store, *first.profiles).subagents(owner="ann") as agents:
        job = await agents.attach(run_id)
        assert (job.status, await job.cancel()) == ("cancelled", False)
        with pytest.raises(SubagentCancelled, match="its owner asked"):
            await job.wait()
        assert (await (await job.resume()).wait()).output == "Went on."
    assert "Unread." in str(first.model.requests[-1].user_texts)


@pytest.mark.parametrize("recover", [False, True])
async def test_resumed_it_is_told_of_its_stopped_child(store, recover):
    first, run_id = await stopped(store, "boss", "cancel")
    runtime = worker(store, *first.profiles)
    async with runtime.subagents(owner="ann", recover=recover) as agents:
        await (await (await agents.restore(run_id)).resume()).wait()
        shared = shared_of(runtime)
        left = "SELECT id FROM kedi_conversations WHERE unfinished = 1"
        assert await shared.store().use(lambda tables: tables.db.execute(left)) == []
    child, top = (each.model.requests for each in first.profiles)
    assert len(child) == 1 and "have ended" in str(top[-1].user_texts)


@pytest.mark.parametrize("key", ["k", None])
@pytest.mark.parametrize("how", ["stop", "close"])
async def test_a_stopped_turn_is_not_taken_up_again(store, how, key):
    first = Stubborn(store)
    async with first.runtime.subagents(owner="ann") as agents:
        await (session := await agents.session("boss", key=key)).send("Go.")
        await first.entered.wait()
        await session.send("Unread.")
        turn = first.runtime.statistics().tasks[0].run_id
        async with trio.open_nursery() as nursery:
            nursery.start_soon(first.die_in_teardown)
            await getattr(session, how)()
    if key:
        async with worker(store, *first.profiles).subagents(owner="ann") as agents:
            with pytest.raises(SubagentError, match="Open that session by its key"):
                await (await agents.restore(turn)).resume()
    async with worker(store, *first.profiles).subagents(owner="ann", recover=True) as agents:
        if key:
            session = await agents.session("boss", key=key)
            assert session.status == "idle"
            await session.send("Again.")
            await session.reply()
        else:
            assert [job.status for job in agents.tasks()] == ["cancelled"]
    child, top = (each.model.requests for each in first.profiles)
    assert (len(child), len(top)) == (1, 2 if key else 1)
    assert not key or top[-1].user_texts[-1].endswith("Again.")


async def test_a_turn_that_had_timed_out_is_its_sessions_next_reply(store):
    first = Stubborn(store)
    async with first.runtime.subagents(owner="ann") as agents:
        await (await agents.session("a", key="k")).send("Go.")
        await first.entered.wait()
        first.stop("timeout")
        await first.die_in_teardown()
    async with worker(store, *first.profiles).subagents(owner="ann") as agents:
        with pytest.raises(SubagentTimeout):
            await (await agents.session("a", key="k")).reply()
    assert len(first.model.requests) == 1
