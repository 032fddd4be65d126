import pytest
import trio

from kedi_actors import SubagentUsageLimits
from kedi_actors.testing import call
from tests.api.profiles import after, agent, forever, reply, team


def tell(message):
    return call("send_parent_message", message=message)


async def test_an_owner_gets_each_message_once_with_its_sender_and_no_model_is_asked():
    runtime, lead = team(agent("worker", tell("One."), tell('"Two"\nlines.'), "Done."))
    async with runtime.subagents("lead") as agents:
        job = await agents.start("worker", "Go.")
        await job.wait()
        messages = await agents.receive_messages()
        assert await agents.receive_messages() == []
    assert [(m.sender_id, m.subagent, m.message) for m in messages] == [
        (job.run_id, "worker", "One."),
        (job.run_id, "worker", '"Two"\nlines.'),
    ]
    assert lead.requests == []


async def test_waiting_gives_messages_as_they_come_and_ends_with_the_last_child(autojump_clock):
    runtime, _ = team(agent("worker", after(1, tell("A")), after(2, tell("B")), after(4, "Done.")))
    async with runtime.subagents("lead", fail_closed=False) as agents:
        await agents.start("worker", "Go.")
        assert await agents.receive_messages() == []
        heard = []
        while messages := await agents.receive_messages(wait=True):
            heard += [(message.message, trio.current_time()) for message in messages]
    assert heard == [("A", 1), ("B", 3)]
    assert trio.current_time() == 7


async def test_a_cancelled_receive_loses_no_message(autojump_clock):
    worker = agent("worker", tell("Keep me."), forever)
    runtime, _ = team(worker)
    async with runtime.subagents("lead", fail_closed=False) as agents:
        await agents.start("worker", "Go.")
        await worker.model.received(2)
        with trio.move_on_after(0) as scope:
            await agents.receive_messages(wait=True)
        assert scope.cancelled_caught
        assert [message.message for message in await agents.receive_messages()] == ["Keep me."]


@pytest.mark.parametrize(("message", "fit"), [("Hi.", 16), ("é" * 16 * 1024, 2)], ids=["n", "size"])
async def test_children_may_fill_only_half_of_a_mailbox(message, fit):
    roomy = SubagentUsageLimits(tool_calls_limit=20)
    worker = agent("worker", [tell(message)] * (fit + 1), "Done.", limits=roomy)
    runtime, _ = team(worker)
    async with runtime.subagents("lead") as agents:
        await (await agents.start("worker", "Go.")).wait()
        assert len(await agents.receive_messages()) == fit
    reasons = [reply(worker.model.requests[1], n)["reason"] for n in range(fit + 1)]
    assert reasons.count("queue_full") == 1


@pytest.mark.parametrize("read", [True, False])
async def test_a_scope_warns_of_messages_that_it_never_took(caplog, read):
    runtime, _ = team(agent("worker", tell("One."), "Done."))
    async with runtime.subagents("lead") as agents:
        await (await agents.start("worker", "Go.")).wait()
        if read:
            await agents.receive_messages()
    assert ("1 of its children's messages unread" in caplog.text) is not read
