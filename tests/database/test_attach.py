import pytest
import trio

from kedi_actors import (
    ApprovalDecision,
    Profile,
    ScopeClosed,
    SubagentCancelled,
    SubagentError,
    SubagentFailed,
    current_run,
    tool,
)
from kedi_actors.store.records import NAMED_ANSWERS, ConversationRecord
from kedi_actors.testing import ScriptedModel, call
from tests.database.test_recovery import boss, lost, recovered
from tests.database.workers import Bank, by_results, die, report, shared_of, until, worker


def scopes(store, *profiles):
    return [worker(store, *profiles).subagents(owner="ann", fail_closed=False) for _ in range(2)]


async def test_another_worker_steers_redirects_and_waits_with_real_receipts(store):
    bank = Bank()
    here, there = scopes(store, payer := bank.payer())
    async with here as ours, there as theirs:
        job = await ours.start("payer", "Go.")
        await until(lambda: bank.paid)
        far = await theirs.attach(job.run_id)
        assert (far.status, far.transcript) == ("running", job.transcript)
        receipts = [await far.send(f"Note {number}.") for number in range(31)]
        assert (await far.send("x" * 200_000)).reason == "input_too_large"
        receipt = await far.send("Stop.", interrupt=True)
        result = await far.wait()
        assert (receipt.status, receipt.revision, far.revision) == ("interrupt_requested", 1, 1)
        assert {each.status for each in receipts} == {"queued"}
        assert result.transcript == (await job.wait()).transcript
        assert len(payer.model.requests[-1].user_texts) == 33
        assert (await far.send("Late.")).reason == "task_finished"
        assert (await (await far.follow_up("Again.")).wait()).output == result.output


async def test_a_full_mailbox_refuses_and_a_cancel_ends_the_run(store):
    bank = Bank()
    here, there = scopes(store, bank.payer())
    async with here as ours, there as theirs:
        job = await ours.start("payer", "Go.")
        await until(lambda: bank.paid)
        for _ in range(32):
            await job.send("Note.")
        far = await theirs.attach(job.run_id)
        assert (await far.send("One more.")).reason == "queue_full"
        assert (await far.cancel(), await far.cancel(), job.status) == (True, False, "cancelled")
        with pytest.raises(SubagentCancelled):
            await far.wait()


async def test_another_owners_run_is_refused_like_an_unknown_one(store):
    runtime = worker(store, Bank(is_open=True).payer())
    run_id = (await runtime.run("payer", "Go.", owner="ann")).run_id
    for owner, asked in (("bob", run_id), (None, run_id), ("ann", "run_0"), ("ann", "\0")):
        async with runtime.subagents(owner=owner) as agents:
            with pytest.raises(SubagentError, match=r"not_authorized: .* is not a run stored"):
                await agents.attach(asked)


async def test_a_command_waits_for_the_takeover(store, patient):
    bank = Bank()
    model = by_results(call("pay", amount=1), call("pay", amount=2), report)
    profile = Profile("a", model=model, tools=[bank.pay], approval="allow")
    run_id = await lost(worker(store, profile), "a", lambda: bank.paid)
    async with worker(store, profile).subagents(owner="ann") as agents, trio.open_nursery() as n:
        far = await agents.attach(run_id)
        n.start_soon(recovered, worker(store, profile))
        assert (await far.send("Still there?")).status == "queued"
        bank.open.set()
        assert "Still there?" in str((await far.wait()).transcript)


async def test_a_lost_tree_that_is_cancelled_never_comes_back(store):
    bank = Bank()
    profiles = boss("payer"), (payer := bank.payer())
    run_id = await lost(worker(store, *profiles), "boss", lambda: bank.paid)
    async with worker(store, *profiles).subagents(owner="ann") as agents:
        assert await (await agents.attach(run_id)).cancel()
    async with worker(store, *profiles).subagents(owner="ann", recover=True) as agents:
        assert [job.status for job in agents.tasks()] == ["cancelled"]
    assert len(payer.model.requests) == 1


async def test_a_cancelled_lost_run_keeps_the_message_that_it_never_read(store):
    bank = Bank()
    runtime, then = worker(store, bank.payer()), lambda job: job.send("In euros.")
    run_id = await lost(runtime, "payer", lambda: bank.paid, then=then)
    async with worker(store, bank.payer()).subagents(owner="ann") as agents:
        assert await (job := await agents.attach(run_id)).cancel()
        assert job.transcript[-1].text.endswith("read this message:\nIn euros.")


async def test_a_lost_runs_transcript_is_read_once_however_often_it_is_shown(store, monkeypatch):
    bank, reads, open_calls = Bank(), [], ConversationRecord.open_calls
    run_id = await lost(worker(store, bank.payer()), "payer", lambda: bank.paid)
    monkeypatch.setattr(
        ConversationRecord, "open_calls", lambda r: reads.append(r) or open_calls(r)
    )
    async with worker(store, bank.payer()).subagents(owner="ann") as agents:
        job, before = await agents.attach(run_id), len(reads)
        for _ in range(3):
            assert (job.status, job.transcript[-1].status) == ("failed", "cut_off")
            await job._remote.shared.asking.refresh(job._remote.mirror)
    assert len(reads) == before + 1


def echo():
    def answer(request):
        request.write(said := request.user_texts[-1])
        return said

    return Profile("chat", model=ScriptedModel(answer))


async def test_a_session_is_reached_where_it_is_held_and_taken_up_when_that_closes(store):
    here, there = scopes(store, echo())
    async with there as theirs:
        async with here as ours:
            near = await ours.session("chat", key="k", stream=True)
            far = await theirs.session("chat", key="k", stream=True)
            await far.send("One.")
            assert [delta.text async for delta in far.stream(until_idle=True)] == ["One."]
            assert ((await far.reply()).output, await far.stop()) == ("One.", False)
            assert far.transcript == near.transcript
        await far.send("Two.")
        assert [each.text for each in (await far.reply()).transcript] == 2 * ["One."] + 2 * ["Two."]


@pytest.mark.parametrize("background", [False, True])
async def test_a_session_comes_back_with_its_turn_or_its_background_child(store, background):
    bank = Bank()
    delegate = call("delegate_task", subagent="payer", task="Pay.", background=background)
    model = by_results(delegate, lambda request: f"{report(request)} {request.user_texts}")
    profiles = Profile("chat", model=model, subagents=["payer"], approval="allow"), bank.payer()
    async with (runtime := worker(store, *profiles)).subagents(owner="ann") as agents:
        session = await agents.session("chat", key="k")
        await session.send("Go.")
        await until(lambda: bank.paid)
        if background:
            await session.reply()
        await die(runtime)
    async with worker(store, *profiles).subagents(owner="ann") as agents:
        assert "effects unknown" in (await (await agents.session("chat", key="k")).reply()).output
    assert bank.paid == [5]


@pytest.mark.parametrize("how", ["death", "hand over"])
async def test_answers_that_nobody_had_collected_come_back_with_their_session_once(store, how):
    def answer(request):
        return ValueError("No.") if request.user_texts[-1] == "Two." else request.user_texts[-1]

    profile = Profile("chat", model=ScriptedModel(answer))
    more = [f"Number {number}." for number in range(NAMED_ANSWERS if how == "death" else 1)]
    async with (runtime := worker(store, profile)).subagents(owner="ann") as agents:
        session = await agents.session("chat", key="k")
        for message in ("One.", "Two.", *more):
            await session.send(message)
            await until(lambda: session.status == "idle")
        assert (await session.reply()).output == "One."
        await (die(runtime) if how == "death" else agents.hand_over())
        with pytest.raises(ScopeClosed):
            await session.reply()
    async with worker(store, profile).subagents(owner="ann") as agents:
        session = await agents.session("chat", key="k")
        await session.send("Last.")
        with pytest.raises(SubagentFailed, match=r"No\."):
            await session.reply()
        assert [(await session.reply()).output for _ in range(len(more) + 1)] == [*more, "Last."]


async def test_a_recovered_session_and_its_child_take_the_deps_that_it_is_next_opened_with(store):
    @tool(library="trio", risk="read_only")
    async def whose():
        return current_run().deps

    bank, delegate = Bank(), call("delegate_task", subagent="payer", task="Pay.")
    pays = by_results(call("pay", amount=1), call("pay", amount=2), call("whose"), report)
    chats = by_results(delegate, call("whose"), report)
    profiles = (
        Profile("chat", model=chats, tools=[whose], subagents=["payer"], approval="allow"),
        Profile("payer", model=pays, tools=[bank.pay, whose], approval="allow"),
    )
    async with (runtime := worker(store, *profiles)).subagents(owner="ann") as agents:
        await (await agents.session("chat", key="k", deps="ann's")).send("Go.")
        await until(lambda: bank.paid)
        await die(runtime)
    async with worker(store, *profiles).subagents(owner="ann", recover=True, deps="all") as agents:
        await until(lambda: len(bank.paid) == 2)
        session = await agents.session("chat", key="k", deps="ann's")
        await agents.session("chat", key="k", deps="too late")
        bank.open.set()
        assert (await session.reply()).output.count("ann's") == 2


async def test_cancelling_a_lost_turn_leaves_its_session_the_input_that_was_waiting(store):
    bank = Bank()
    async with (runtime := worker(store, bank.payer())).subagents(owner="ann") as agents:
        await (session := await agents.session("payer", key="k")).send("Go.")
        await until(lambda: bank.paid)
        await session.send("In euros.")
        [turn] = runtime.statistics().tasks
        await die(runtime)
    async with worker(store, payer := bank.payer()).subagents(owner="ann") as agents:
        assert await (await agents.attach(turn.run_id)).cancel()
        await (session := await agents.session("payer", key="k")).send("Well?")
        await session.reply()
    assert all(text in str(payer.model.requests[0].user_texts) for text in ("In euros.", "Well?"))


class Deferring:
    def __init__(self):
        self.asked, self.bank = 0, Bank(is_open=True)
        self.profiles = (
            boss("payer", timeout=300),
            self.bank.payer(approval=self.defer, timeout=300),
        )

    def defer(self, request):
        self.asked += 1
        return ApprovalDecision.defer()


async def first_approval(agents):
    while not (found := await agents.approvals()):  # noqa: ASYNC110
        await trio.sleep(0.01)
    return found[0]


async def lost_while_deferring(runtime, profile):
    await lost(runtime, profile, lambda: any(each.deferred for each in shared_of(runtime).holding))


async def test_a_deferred_approval_pauses_every_deadline_and_is_resolved_once(store, clock):
    case = Deferring()
    here, there = scopes(store, *case.profiles)
    async with here as ours, there as theirs:
        job = await ours.start("boss", "Go.")
        request = await first_approval(theirs)
        assert (request.arguments, request.path) == ({"amount": 5}, ("boss", "payer"))
        async with worker(store, *case.profiles).subagents(owner="bob") as others:
            assert await others.approvals() == []
        clock.jump(301)
        await request.resolve(ApprovalDecision.edit({"amount": 2}))
        with pytest.raises(SubagentError, match="resolved already"):
            await request.resolve(ApprovalDecision.edit({"amount": 2}))
        await job.wait()
    assert case.bank.paid == [2]


async def test_it_can_be_resolved_while_no_worker_runs(store):
    case = Deferring()
    await lost_while_deferring(worker(store, *case.profiles), "boss")
    async with worker(store, *case.profiles).subagents(owner="ann") as agents:
        await (await first_approval(agents)).resolve(ApprovalDecision.allow())
    assert "paid 5" in (await recovered(worker(store, *case.profiles))).output
    assert (case.asked, case.bank.paid) == (1, [5])


async def test_a_redirect_withdraws_it(store):
    case = Deferring()
    async with worker(store, *case.profiles).subagents(owner="ann") as agents:
        job = await agents.start("boss", "Go.")
        request = await first_approval(agents)
        await job.send("Never mind.", interrupt=True)
        assert await agents.approvals() == []
        with pytest.raises(SubagentError, match="withdrawn"):
            await request.resolve(ApprovalDecision.allow())
        await job.wait()
    assert case.bank.paid == []


async def test_a_call_that_ran_without_its_earlier_deferral_has_effects_unknown(store):
    case, bank = Deferring(), Bank()
    await lost_while_deferring(worker(store, bank.payer(approval=case.defer)), "payer")
    async with (lenient := worker(store, bank.payer())).subagents(owner="ann", recover=True):
        await until(lambda: bank.paid)
        await die(lenient)
    async with worker(store, bank.payer()).subagents(owner="ann") as agents:
        assert "effects unknown" in str(agents.tasks()[0].transcript)
