"""A conversation with no owner goes to the first to take it up. Nobody else sees what it adds."""

import pytest

from kedi_actors import Profile, SubagentError
from kedi_actors.testing import call
from tests.api.profiles import agent, scripted
from tests.database.workers import Bank, by_results, die, report, until, worker
from tests.store.test_sessions import ask, recite


@pytest.fixture(params=["file", "sqlite", "postgres"])
def chat(request, tmp_path):
    """Makes runtimes that all keep their runs in one place."""
    if request.param == "file":
        where = {"subagent_state_path": tmp_path / "state.json"}
    elif request.param == "sqlite":
        where = {"store": f"sqlite:///{tmp_path}/agents.db"}
    else:
        where = {"store": request.getfixturevalue("postgres").new_store()}
    return lambda: scripted(agent("chat", recite), **where)


async def take_up(runtime, run_id, owner="bo"):
    async with runtime.subagents(owner=owner) as agents:
        earlier = await agents.restore(run_id)
        await (await earlier.follow_up("Secret.")).wait()
    return earlier


async def test_a_session_that_another_owner_has_taken_up_is_refused(chat):
    async with chat().subagents() as agents:
        _, first = await ask(agents, "One.")
    await take_up(chat(), first.run_id)
    async with chat().subagents() as agents:
        with pytest.raises(SubagentError, match="not_authorized"):
            await agents.session("chat", key="1")


@pytest.mark.parametrize("where", ["here", "elsewhere"])
async def test_earlier_handles_do_not_show_what_the_new_owner_adds(chat, where):
    async with (runtime := chat()).subagents() as agents:
        session, first = await ask(agents, "One.")
        await session.close()
        job = await agents.restore(first.run_id)
        last = await (await job.follow_up("Two.")).wait()
    async with runtime.subagents(owner="cy") as agents:
        onlooker = await agents.restore(last.run_id)
    own = await take_up(runtime if where == "here" else chat(), last.run_id)
    async with runtime.subagents(owner="bo") as agents:
        again = await agents.restore(first.run_id)
    assert [each.transcript for each in (session, job, onlooker)] == [last.transcript] * 3
    assert "Secret." in str(own.transcript) and again.transcript == own.transcript


async def test_a_session_that_was_taken_up_and_forgotten_is_not_mixed_with_its_successor(chat):
    async with (runtime := chat()).subagents() as agents:
        _, first = await ask(agents, "One.")
    own = await take_up(runtime, first.run_id)
    await (other := chat()).forget("bo")
    for each, heard in [(other, "Later."), (runtime, "Later. Later.")]:
        async with each.subagents() as agents:
            assert (await ask(agents, "Later."))[1].output == heard
    assert "Later." not in str(own.transcript)


async def test_handles_in_another_process_do_not_show_it_either(store):
    here, there = (scripted(agent("chat", recite), store=store) for _ in range(2))
    async with here.subagents() as ours, there.subagents() as theirs:
        session, first = await ask(ours, "One.")
        remote, attached = await theirs.session("chat", key="1"), await theirs.attach(first.run_id)
        await session.close()
        await take_up(here, first.run_id)
        for refused in (remote.stop, attached.wait):
            with pytest.raises(SubagentError, match="not_authorized"):
                await refused()
        assert remote.transcript == attached.transcript == first.transcript
        assert attached.status == "completed"


async def test_a_child_that_keeps_its_id_under_a_new_owner_is_out_of_reach(store):
    bank = Bank()
    model = by_results(call("delegate_task", subagent="payer", task="Pay."), report)
    twice = by_results(*[call("pay", amount=5)] * 2)
    payer = Profile("payer", model=twice, tools=[bank.pay], approval="allow")
    profiles = Profile("boss", model=model, subagents=["payer"], approval="allow"), payer
    async with (runtime := worker(store, *profiles)).subagents(fail_closed=False) as agents:
        boss = await agents.start("boss", "Go.")
        await until(lambda: bank.paid)
        child_id = runtime.statistics().tasks[-1].run_id
        await die(runtime)
    async with worker(store, *profiles).subagents(parent="boss") as agents:
        attached, restored = await agents.attach(child_id), await agents.restore(child_id)
        before, runtime = attached.transcript, worker(store, *profiles)
        async with runtime.subagents(owner="bo", fail_closed=False) as theirs:
            await (await theirs.restore(boss.run_id)).resume()
            await until(lambda: len(bank.paid) == 2)
            assert (await attached.send("Hello.")).reason == "task_finished"
            assert not await attached.cancel()
            with pytest.raises(SubagentError, match="not_authorized"):
                await attached.wait()
            assert [task.status for task in runtime.statistics().tasks] == ["running"] * 2
            await die(runtime)
        with pytest.raises(SubagentError, match="not_authorized"):
            await restored.resume()
        assert len(attached.transcript) == len(restored.transcript) == len(before)
