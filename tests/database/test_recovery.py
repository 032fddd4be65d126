import json
import subprocess
import sys
import threading

import pytest
import trio.testing

from kedi_actors import (
    BudgetExceeded,
    Profile,
    RunLost,
    SubagentError,
    SubagentTimeout,
    SubagentUsageLimits,
    current_run,
    tool,
)
from kedi_actors.runtime.owner import Owner
from kedi_actors.runtime.shared.recovery import _Tree
from kedi_actors.store.tables import Tables
from kedi_actors.testing import ScriptedModel, call
from tests.database.workers import Bank, by_results, die, report, shared_of, until, worker


async def lost(runtime, profile, ready, *, then=None):
    async with runtime.subagents(owner="ann", fail_closed=False) as agents:
        job = await agents.start(profile, "Go.")
        await until(ready)
        if then:
            await then(job)
        await die(runtime)
    return job.run_id


async def recovered(runtime, **options):
    async with runtime.subagents(owner="ann", recover=True, **options) as agents:
        [job] = agents.tasks()
        return await job.wait()


def boss(below, name="boss", **options):
    model = by_results(call("delegate_task", subagent=below, task="Pay."), report)
    return Profile(name, model=model, subagents=[below], approval="allow", **options)


async def test_a_finished_run_is_found_and_continued_by_another_worker(store):
    profile = Profile("a", model=ScriptedModel(lambda request: "+".join(request.user_texts)))
    first = await worker(store, profile).run("a", "One.", owner="ann")
    async with worker(store, profile).subagents(owner="ann") as agents:
        [job] = agents.tasks()
        assert (await job.wait()).transcript == first.transcript
        assert (await (await job.follow_up("Two.")).wait()).output == "One.+Two."
    async with worker(store, profile).subagents(owner="bob") as agents:
        assert agents.tasks() == []
        with pytest.raises(SubagentError, match="not_authorized"):
            await agents.restore(first.run_id)


async def test_a_holder_stores_steps_of_any_size_without_reading_first(store, monkeypatch):
    bank, task = Bank(is_open=True), "Go. " * 1_000_000  # More than a socket takes at once.
    profiles = boss("payer"), bank.payer()
    monkeypatch.setattr(Tables, "write", None)
    result = await worker(store, *profiles).run("boss", task, owner="ann")
    assert (await recovered(worker(store, *profiles))).transcript == result.transcript


async def test_a_call_is_committed_before_it_runs_and_never_run_again(store):
    bank = Bank()
    run_id = await lost(worker(store, bank.payer()), "payer", lambda: bank.paid)
    async with worker(store, bank.payer()).subagents(owner="ann") as agents:
        [job] = agents.tasks()
        with pytest.raises(RunLost):
            await job.wait()
        again = await job.resume()
        assert "effects unknown" in (await again.wait()).output
        with pytest.raises(SubagentError, match="can't be resumed"):
            await job.resume()
    assert (bank.paid, job.run_id, again.run_id != run_id) == ([5], run_id, True)


@pytest.mark.parametrize("how", ["recover", "resume"])
async def test_each_parent_waits_again_for_the_same_child(store, how):
    bank = Bank()
    profiles = boss("middle"), boss("payer", "middle"), bank.payer()
    run_id = await lost(worker(store, *profiles), "boss", lambda: bank.paid)
    if how == "recover":
        result = await recovered(worker(store, *profiles))
        assert result.run_id == run_id
    else:
        async with worker(store, *profiles).subagents(owner="ann") as agents:
            result = await (await (await agents.restore(run_id)).resume()).wait()
    assert "effects unknown" in result.output and bank.paid == [5]
    assert [each.status for each in result.transcript.results] == ["completed"]
    assert (result.usage.requests, result.usage.tool_calls) == (6, 3)


async def test_waiting_messages_and_deps_reach_the_replacement(store):
    bank = Bank()

    @tool(risk="read_only")
    def whose():
        return current_run().deps

    model = by_results(call("pay", amount=1), call("whose"), report)
    profile = Profile("a", model=model, tools=[bank.pay, whose], approval="allow")
    await lost(worker(store, profile), "a", lambda: bank.paid, then=lambda j: j.send("Hurry."))
    assert (await recovered(worker(store, profile), deps="ours")).output.endswith("ours")
    assert model.requests[-1].user_texts.count("Hurry.") == 1


async def test_limits_are_not_renewed(store):
    bank = Bank()
    model = ScriptedModel(lambda request: call("pay", amount=1))
    limits = SubagentUsageLimits(request_limit=2)
    profile = Profile("a", model=model, tools=[bank.pay], approval="allow", limits=limits)
    await lost(worker(store, profile), "a", lambda: bank.paid)
    bank.open.set()
    with pytest.raises(BudgetExceeded):
        await recovered(worker(store, profile))
    assert len(model.requests) == 2


async def test_it_has_only_the_time_that_was_left(store, clock):
    bank = Bank()
    model = ScriptedModel(lambda request: call("pay", amount=1))
    hurried = Profile("a", model=model, tools=[bank.pay], approval="allow", timeout=300)
    await lost(worker(store, hurried), "a", lambda: bank.paid)
    patient = Profile("a", model=model, tools=[bank.pay], approval="allow", timeout=1000)
    async with worker(store, patient).subagents(owner="ann", recover=True) as agents:
        [job] = agents.tasks()
        await until(lambda: len(bank.paid) == 2)
        clock.jump(300)
        with pytest.raises(SubagentTimeout):
            await job.wait()


async def test_a_run_that_was_lost_while_timing_out_gets_no_more_time(store, clock):
    @tool(risk="read_only", library="trio")
    async def dawdle():
        entered.set()
        with trio.CancelScope(shield=True):
            await released.wait()

    entered, released = trio.Event(), trio.Event()
    profile = Profile("a", model=by_results(call("dawdle"), "Late."), tools=[dawdle], timeout=300)
    runtime = worker(store, profile, cleanup_timeout=600)
    async with runtime.subagents(owner="ann", fail_closed=False) as agents:
        job = await agents.start("a", "Go.")
        await entered.wait()
        clock.jump(300)
        await until(lambda: runtime.statistics().tasks[0].waiting_on == "teardown")
        await job._run.conversation.keeper.commit()
        await die(runtime)
        released.set()
    with pytest.raises(SubagentTimeout):
        await recovered(worker(store, profile))


async def test_a_workflow_goes_on_without_paying_twice_for_a_finished_child(store):
    quick, slow = Bank(is_open=True), Bank()
    code = '[await quick(task="1"), await slow(task="2")]'
    model = by_results(call("run_workflow", code=code), report)
    top = Profile(
        "top", model=model, subagents=["quick", "slow"], workflow="dynamic", approval="allow"
    )
    profiles = top, quick.payer("quick"), slow.payer("slow")
    await lost(worker(store, *profiles), "top", lambda: slow.paid)
    output = (await recovered(worker(store, *profiles))).output
    assert "paid 5" in output and "effects unknown" in output
    assert (quick.paid, slow.paid) == ([5], [5])


async def test_a_redirect_that_was_acknowledged_still_stops_the_children(store):
    @tool(risk="read_only", library="trio")
    async def dawdle():
        entered.append(True)
        with trio.CancelScope(shield=True):
            await release.wait()

    async def redirect(job):
        await job.send("Stop that.", interrupt=True)

    entered, release = [], trio.Event()
    child = Profile("child", model=(its := by_results(call("dawdle"), report)), tools=[dawdle])
    profiles = (top := boss("child")), child
    runtime = worker(store, *profiles, cleanup_timeout=600)
    async with runtime.subagents(owner="ann", fail_closed=False) as agents:
        job = await agents.start("boss", "Go.")
        await until(lambda: entered)
        await redirect(job)
        await die(runtime)
        release.set()
    await recovered(worker(store, *profiles))
    told = "\n".join(top.model.requests[-1].user_texts)
    assert len(its.requests) == 1 and "Stop that." in told and "have ended" in told


async def test_exactly_one_of_the_waiting_workers_takes_over(store, monkeypatch):
    async def together(*arguments):
        ready.append(True)
        await until(lambda: len(ready) >= 2)  # So that both have read it as lost.
        taken.append(run := await take(*arguments))
        return run

    bank, ready, taken, take = Bank(), [], [], _Tree.take
    monkeypatch.setattr(_Tree, "take", together)
    runtimes = [worker(store, bank.payer()) for _ in range(2)]
    async with (
        runtimes[0].subagents(owner="ann", recover=True) as one,
        runtimes[1].subagents(owner="ann", recover=True) as other,
    ):
        await lost(worker(store, bank.payer()), "payer", lambda: bank.paid)
        await until(lambda: len(taken) >= 2)
        [job] = one.tasks() + other.tasks()
        await job.wait()
        assert one.tasks() + other.tasks() == [job]
    assert bank.paid == [5]


async def test_a_worker_that_has_lost_its_hold_starts_nothing_and_writes_nothing(store):
    first, second = Bank(), Bank(is_open=True)

    def profile(bank):
        model = by_results(call("pay", amount=1), call("pay", amount=2), report)
        return Profile("a", model=model, tools=[bank.pay], approval="allow")

    async with (old := worker(store, profile(first))).subagents(owner="ann") as agents:
        job = await agents.start("a", "Go.")
        await until(lambda: first.paid)
        shared = shared_of(old)
        let_go = "UPDATE kedi_conversations SET held = 0"  # As if its lock had been dropped.
        await shared.store().use(lambda tables: tables.db.execute(let_go), writes=True)
        result = await recovered(worker(store, profile(second)))
        first.open.set()
        with pytest.raises(RunLost, match="taken over"):
            await job.wait()
        assert (await (await agents.attach(job.run_id)).wait()).transcript == result.transcript
    assert (first.paid, second.paid) == ([1], [2])


async def test_handing_over_lets_a_call_finish_and_loses_nothing(store):
    bank = Bank()
    profiles = boss("payer"), bank.payer()
    async with worker(store, *profiles, cleanup_timeout=600).subagents(owner="ann") as agents:
        job = await agents.start("boss", "Go.")
        await until(lambda: bank.paid)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(agents.hand_over)
            await trio.testing.wait_all_tasks_blocked()
            bank.open.set()
        with pytest.raises(RunLost, match="handed over"):
            await job.wait()
        result = await recovered(worker(store, *profiles))
    assert (json.loads(result.output)["task_summary"], bank.paid) == ("paid 5", [5])


async def test_handing_over_keeps_a_read_that_had_returned_on_its_thread(store):
    reading, may_return = threading.Event(), threading.Event()

    @tool(risk="read_only")
    def read():
        reading.set()
        may_return.wait()
        return "Read."

    profile = Profile("a", model=by_results(call("read"), report), tools=[read])
    async with worker(store, profile, cleanup_timeout=600).subagents(owner="ann") as agents:
        await agents.start("a", "Go.")
        await until(reading.is_set)
        may_return.set()  # There is no checkpoint after this, so Trio hasn't heard of it yet.
        await agents.hand_over()
    assert (await recovered(worker(store, profile))).output == "Read."


async def test_handing_over_charges_no_request_that_was_never_sent(store):
    bank = Bank()
    payer = bank.payer(limits=SubagentUsageLimits(request_limit=2))
    async with (runtime := worker(store, payer, cleanup_timeout=600)).subagents(
        owner="ann"
    ) as agents:
        await agents.start("payer", "Go.")
        await until(lambda: bank.paid)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(agents.hand_over)
            shared = shared_of(runtime)
            await until(lambda: shared.leaving)
            bank.open.set()
    assert (await recovered(worker(store, payer))).usage.requests == len(payer.model.requests) == 2


async def test_a_scope_starts_out_with_the_latest_runs_and_every_lost_one(store, monkeypatch):
    monkeypatch.setattr("kedi_actors.store.tables.LISTED", 2)
    bank, hello = Bank(), Profile("a", model=ScriptedModel(lambda request: "Hello."))
    runtime = worker(store, hello, bank.payer())
    oldest = await lost(worker(store, bank.payer()), "payer", lambda: bank.paid)
    async with runtime:
        first, *latest = [(await runtime.run("a", "Go.", owner="ann")).run_id for _ in range(3)]
        async with runtime.subagents(owner="ann") as agents:
            assert [job.run_id for job in agents.tasks()] == [oldest, *latest]
            assert (await (await agents.restore(first)).wait()).output == "Hello."


async def test_a_scope_hands_on_what_it_recovered_and_did_not_finish(store, clock, nursery):
    async def outwait_the_call():
        await until(lambda: any(each.is_leaving for each in shared_of(runtime).holding))
        clock.jump(300)

    bank = Bank()
    model = by_results(call("pay", amount=1), call("pay", amount=2), report)
    profile = Profile("a", model=model, tools=[bank.pay], approval="allow")
    await lost(worker(store, profile), "a", lambda: bank.paid)
    runtime = worker(store, profile, cleanup_timeout=300)
    async with runtime.subagents(owner="ann", recover=True):
        await until(lambda: len(bank.paid) == 2)
        nursery.start_soon(outwait_the_call)
    assert (await recovered(worker(store, profile))).output.count("effects unknown") == 2


async def test_a_tree_takes_no_part_of_another_that_it_has_only_seen_listed(store):
    bank = Bank()
    profiles = boss("payer"), bank.payer()
    first = await lost(worker(store, *profiles), "boss", lambda: bank.paid)
    second = await lost(worker(store, *profiles), "boss", lambda: len(bank.paid) == 2)
    for run_id in (second, first):
        async with worker(store, *profiles).subagents(owner="ann") as agents:
            result = await (await (await agents.restore(run_id)).resume()).wait()
        assert [each.status for each in result.transcript.results] == ["completed"]
    assert bank.paid == [5, 5]


async def test_a_lost_child_that_is_resumed_by_itself_brings_back_all_below_it(store):
    bank = Bank()
    profiles = boss("a", "top"), boss("b", "a"), boss("c", "b"), boss("payer", "c"), bank.payer()
    await lost(worker(store, *profiles), "top", lambda: bank.paid)
    bank.open.set()
    async with worker(store, *profiles).subagents(parent="top", owner="ann") as agents:
        [job] = agents.tasks()
        assert "effects unknown" in (await (await job.resume()).wait()).output
    assert bank.paid == [5]


async def test_a_child_that_begins_while_its_tree_is_being_refused_is_never_stored(
    store, monkeypatch
):
    def slow_write(tables, records):
        if tables.me == shared._holder:
            is_writing.set()
            may_write.wait()
        return write(tables, records)

    async def held_up(*arguments):
        entered.set()
        await may_start.wait()
        return await delegate(*arguments)

    write, delegate = Tables.write, Owner.delegate
    is_writing, may_write = threading.Event(), threading.Event()
    entered, may_start = trio.Event(), trio.Event()
    monkeypatch.setattr(Owner, "delegate", held_up)
    old = worker(store, boss("payer"), Bank().payer())
    async with old.subagents(owner="ann") as agents:
        job = await agents.start("boss", "Go.")
        await entered.wait()
        shared = shared_of(old)
        taken = "UPDATE kedi_conversations SET holder = 1, serial = serial + 100"
        await shared.store().use(lambda tables: tables.db.execute(taken), writes=True)
        monkeypatch.setattr(Tables, "write", slow_write)
        shared.reconnected()
        await until(is_writing.is_set)
        may_start.set()
        await until(lambda: len(shared.holding) == 2)
        may_write.set()
        with pytest.raises(RunLost, match="taken over"):
            await job.wait()
        assert await shared.store().use(Tables.all_ids) == [job.run_id]


def test_forked_workers_give_their_messages_different_ids():
    program = (
        "import os; from kedi_actors.transcript import Input; os.fork(); "
        "os.write(1, Input('').id.encode() + b' ')"
    )
    assert len(set(subprocess.check_output([sys.executable, "-c", program]).split())) == 2
