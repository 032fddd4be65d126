"""Handles on what another worker holds behave as local ones do."""

import pytest
import trio

from kedi_actors import Profile, ScopeClosed, SubagentError
from kedi_actors.testing import ScriptedModel, call
from tests.database.test_attach import echo, scopes
from tests.database.workers import Bank, until


def halting():
    """It says its first word, and the rest once `go_on` is set."""
    go_on, bank = trio.Event(), Bank(is_open=True)

    async def speak(request):
        if request.results:
            return "Paid."
        request.write("I will ")
        await go_on.wait()
        request.write("pay now.")
        return ["I will pay now.", call("pay", amount=1)]

    return Profile("a", model=ScriptedModel(speak), tools=[bank.pay], approval="allow"), go_on


async def until_taken(holder, nursery, command, *arguments):
    """Start it, and wait until the scope `holder` is at work on it."""
    taken = holder._owner.stored._serving._taken
    before = set(taken)
    nursery.start_soon(command, *arguments)
    await until(lambda: taken.keys() - before)


async def test_a_reader_gets_the_text_that_it_had_not_read_when_the_run_ended(store):
    profile, go_on = halting()
    here, there = scopes(store, profile)
    async with here as ours, there as theirs:
        job = await ours.start("a", "Go.", stream=True)
        reader = (await theirs.attach(job.run_id)).stream()
        first = await anext(reader)
        go_on.set()
        await job.wait()
        rest, last = [delta async for delta in reader]
    assert (first.text, rest.text, last.text) == ("I will ", "pay now.", "Paid.")
    assert first.message_id == rest.message_id != last.message_id


async def test_a_cancelled_read_keeps_its_place(store):
    profile, go_on = halting()
    here, there = scopes(store, profile)
    async with here as ours, there as theirs:
        await (await ours.session("a", key="k", stream=True)).send("Go.")
        reader = (await theirs.session("a", key="k", stream=True)).stream(until_idle=True)
        await anext(reader)
        for _ in range(2):
            async with trio.open_nursery() as nursery:
                await until_taken(ours, nursery, reader.__anext__)
                nursery.cancel_scope.cancel()
        go_on.set()
        assert [delta.text async for delta in reader] == ["pay now.", "Paid."]


async def test_a_cancelled_reply_takes_no_answer_with_it(store):
    here, there = scopes(store, echo())
    async with here as ours, there as theirs:
        near, far = [await each.session("chat", key="k") for each in (ours, theirs)]
        await near.send("One.")
        await until(lambda: near.status == "idle")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(far.reply)
            while near._actor._replies:
                await trio.lowlevel.checkpoint()
            nursery.cancel_scope.cancel()
        assert (await far.reply()).output == "One."


@pytest.mark.parametrize("ending", ["close", "scope", "hand over"])
async def test_a_remote_session_ends_as_a_local_one_does(store, ending):
    here, there = scopes(store, echo())
    async with here as ours:
        await ours.session("chat", key="k", stream=True)
        async with there as theirs:
            far = await theirs.session("chat", key="k", stream=True)
            if ending != "scope":
                await (far.close() if ending == "close" else theirs.hand_over())
                assert far.status == "closed"
        assert (far.status, await far.stop()) == ("closed", False)
        assert (await far.send("Late.")).reason == "task_finished"
        assert [delta async for delta in far.stream()] == []
        with pytest.raises(ScopeClosed):
            await far.reply()


async def test_a_wait_ends_with_its_scope_and_the_run_goes_on(store):
    async def wait(far):
        with pytest.raises(ScopeClosed):
            await far.wait()

    bank = Bank()
    here, there = scopes(store, bank.payer())
    async with here as ours:
        job = await ours.start("payer", "Go.")
        async with trio.open_nursery() as nursery, there as theirs:
            await until_taken(ours, nursery, wait, far := await theirs.attach(job.run_id))
            with pytest.raises(SubagentError, match="still running"):
                await far.resume()
        assert job.status == "running"
