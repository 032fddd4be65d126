"""What a stored session promises about its messages and its owner."""

import pytest
import trio

from kedi_actors import Profile, SubagentError
from kedi_actors.runtime.session import _Turns
from kedi_actors.testing import ScriptedModel, call
from tests.api.profiles import agent, scripted
from tests.database.workers import Bank, die, report, shared_of, until, worker
from tests.store.test_sessions import ask, recite


async def never(*_):
    await trio.sleep_forever()


async def recovered(runtime):
    async with runtime.subagents(owner="ann", recover=True) as agents:
        return await agents.tasks()[-1].wait()


def chat(store):
    return scripted(agent("chat", recite), store=store)


@pytest.mark.parametrize("key", ["k", None])
@pytest.mark.parametrize("earlier", [[], ["One."]])
async def test_a_message_with_a_receipt_is_answered_though_its_turn_never_began(
    store, monkeypatch, key, earlier
):
    async with (runtime := chat(store)).subagents(owner="ann") as agents:
        session = await agents.session("chat", key=key)
        for message in earlier:
            await session.send(message)
            await session.reply()
        with monkeypatch.context() as patched:
            patched.setattr(_Turns, "start", never)
            await session.send("Two.")
            await die(runtime)
    if key:
        async with chat(store).subagents(owner="ann") as agents:
            result = await (await agents.session("chat", key=key)).reply()
    else:
        result = await recovered(chat(store))
    assert result.output == " ".join([*earlier, "Two."])


async def test_a_session_with_no_key_hands_over_its_background_child(store):
    def wait(request):
        return call("wait_subagent", run_id=child.run_id)

    bank = Bank()
    begin = call("delegate_task", subagent="payer", task="Pay.", background=True)
    model = ScriptedModel(begin, "Begun.", wait, report)
    profiles = Profile("chat", model=model, subagents=["payer"], approval="allow"), bank.payer()
    runtime = worker(store, *profiles, cleanup_timeout=600)
    async with runtime.subagents(owner="ann") as agents:
        await (session := await agents.session("chat")).send("Go.")
        await session.reply()
        await until(lambda: bank.paid)
        [child] = runtime.statistics().tasks
        async with trio.open_nursery() as nursery:
            nursery.start_soon(agents.hand_over)
            shared = shared_of(runtime)
            await until(lambda: shared.leaving)
            bank.open.set()
    assert "paid 5" in (await recovered(worker(store, *profiles))).output
    assert bank.paid == [5]


async def test_a_session_is_not_opened_while_a_follow_up_of_its_turn_runs(store):
    here, there = (chat(store).subagents(owner="ann", fail_closed=False) for _ in range(2))
    async with here as ours, there as theirs:
        session, first = await ask(ours, "One.")
        await session.close()
        aside = await (await ours.restore(first.run_id)).follow_up("Hang.")
        for agents in (ours, theirs):
            with pytest.raises(SubagentError, match=f"while {aside.run_id} goes on"):
                await agents.session("chat", key="1")
        await aside.cancel()
        assert (await ask(ours, "Two."))[1].output.endswith("Two.")


async def test_a_follow_up_of_a_turn_cannot_overwrite_a_waiting_message(store, monkeypatch):
    async with (runtime := chat(store)).subagents(owner="ann") as agents:
        session, first = await ask(agents, "One.")
        with monkeypatch.context() as patched:
            patched.setattr(_Turns, "start", never)
            await session.send("Two.")
            await die(runtime)
    async with chat(store).subagents(owner="ann") as agents:
        with pytest.raises(SubagentError, match="Open that session by its key"):
            await (await agents.restore(first.run_id)).follow_up("Aside.")
        assert (await (await agents.session("chat", key="1")).reply()).output == "One. Two."
