"""A stored session's turns are runs too, so a handle on one can be restored and followed up."""

import time

import pytest
import trio

from kedi_actors import SubagentError
from tests.api.profiles import agent, scripted


async def recite(request):
    if request.user_texts[-1] == "Hang.":
        await trio.sleep_forever()
    return " ".join(request.user_texts)


def chat(path, **options):
    return scripted(agent("chat", recite), subagent_state_path=path, **options)


async def ask(agents, message):
    session = await agents.session("chat", key="1")
    await session.send(message)
    return session, await session.reply()


async def test_a_turn_and_a_follow_up_never_run_side_by_side(path):
    async with chat(path).subagents(owner="ada", fail_closed=False) as agents:
        session, first = await ask(agents, "One.")
        turn = await agents.restore(first.run_id)
        with pytest.raises(SubagentError, match="a session that is open"):
            await turn.follow_up("Aside.")

        await session.close()
        aside = await turn.follow_up("Hang.")
        with pytest.raises(SubagentError, match=f"while {aside.run_id} goes on"):
            await ask(agents, "Two.")
        await aside.cancel()
        assert (await ask(agents, "Three."))[1].output.endswith("Two. Three.")


async def test_a_session_comes_back_with_what_a_follow_up_added(path):
    async with chat(path).subagents(owner="ada") as agents:
        session, first = await ask(agents, "One.")
        await session.close()
        await (await (await agents.restore(first.run_id)).follow_up("Aside.")).wait()
    for message, heard in [("Two.", "One. Aside. Two."), ("Three.", "One. Aside. Two. Three.")]:
        async with chat(path).subagents(owner="ada") as agents:
            assert (await ask(agents, message))[1].output == heard


async def test_an_expired_session_begins_afresh_though_its_old_handle_is_held(path, monkeypatch):
    runtime, now = chat(path, subagent_state_retention=1000), time.time
    async with runtime.subagents(owner="ada") as agents:
        old, _ = await ask(agents, "One.")
    monkeypatch.setattr(time, "time", lambda: now() + 5000)
    async with runtime.subagents(owner="ada") as agents:
        assert (await ask(agents, "Two."))[1].output == "Two."
    async with chat(path).subagents(owner="ada") as agents:
        assert (await ask(agents, "Three."))[1].output == "Two. Three."
    assert len(old.transcript) == 2
