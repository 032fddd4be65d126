import gc
import weakref

import pytest
import trio

from kedi_actors import Attachment, BudgetExceeded, ProfileError, SubagentUsageLimits
from kedi_actors.testing import call
from tests.api.profiles import adapter_without, after, agent, echo, forever, reply, scripted, team

KIB = 1024


@pytest.fixture
async def job():
    """A task that is stuck in its first request, so that its mail piles up."""
    worker = agent("worker", forever)
    async with scripted(worker).subagents(fail_closed=False) as agents:
        job = await agents.start("worker", "Go.")
        await worker.model.received(1)
        yield job


async def test_input_waits_for_the_next_request_and_is_read_before_the_result(autojump_clock):
    worker = agent("worker", after(1, "Draft."), echo)
    async with scripted(worker).subagents() as agents:
        job = await agents.start("worker", "Go.")
        await worker.model.received(1)
        first, second = await job.send("One."), await job.send("Two.")
        assert (await job.wait()).output == "Two."
    assert (first.status, first.reason) == ("queued", None)
    assert (first.target_id, first.revision) == (job.run_id, 0)
    assert first.message_id != second.message_id
    said = [message.text for message in worker.model.requests[1].messages]
    assert said == ["Go.", "Draft.", "One.", "Two."]


async def test_accepted_input_with_no_request_left_fails_the_task(autojump_clock):
    worker = agent("worker", after(1, "Draft."), limits=SubagentUsageLimits(request_limit=1))
    async with scripted(worker).subagents() as agents:
        job = await agents.start("worker", "Go.")
        await worker.model.received(1)
        await job.send("One more thing.")
        with pytest.raises(BudgetExceeded):
            await job.wait()


async def test_an_interrupt_names_the_new_revision(job):
    receipt = await job.send("Change course.", interrupt=True)
    assert (receipt.status, receipt.revision, job.revision) == ("interrupt_requested", 1, 1)


async def test_an_ended_task_rejects_as_task_finished(job):
    await job.cancel()
    for interrupt in (False, True):
        receipt = await job.send("Too late.", interrupt=interrupt)
        assert (receipt.status, receipt.reason) == ("rejected", "task_finished")
        assert receipt.message_id is None


async def test_an_adapter_without_live_input_rejects_as_unsupported(autojump_clock):
    deaf = agent("deaf", after(1, "Done."), adapter=adapter_without("supports_live_input"))
    async with scripted(deaf).subagents() as agents:
        job = await agents.start("deaf", "Go.")
        assert (await job.send("Hello?")).reason == "unsupported"
        assert (await job.send("Stop!", interrupt=True)).reason == "unsupported"
        assert (await job.wait()).output == "Done."


async def test_a_second_interrupt_during_cleanup_is_busy_but_plain_input_queues(autojump_clock):
    async def slow_to_stop(request):
        with trio.CancelScope(shield=True):
            await trio.sleep(1)
        await trio.sleep_forever()

    worker = agent("worker", slow_to_stop, echo)
    async with scripted(worker).subagents() as agents:
        job = await agents.start("worker", "Go.")
        await trio.sleep(0.5)
        await job.send("First.", interrupt=True)
        assert (await job.send("Second.", interrupt=True)).reason == "busy"
        assert (await job.send("Third.")).status == "queued"
        await job.wait()
    assert worker.model.requests[1].user_texts == ["Go.", "First.", "Third."]


async def test_an_id_that_is_not_ones_child_is_not_authorized():
    send = call("send_subagent_input", task_id="run_0", message="Hello.")
    runtime, lead = team(agent("worker"), steps=[send, "Done."])
    await runtime.run("lead", "Go.")
    receipt = reply(lead.requests[1])
    assert (receipt["status"], receipt["reason"]) == ("rejected", "not_authorized")


@pytest.mark.parametrize("letter", ["a", "é", "😀"])
async def test_one_message_may_be_32_kib_of_utf8_and_no_byte_more(job, letter):
    fits = letter * (32 * KIB // len(letter.encode()))
    assert (await job.send(fits + "a")).reason == "input_too_large"
    assert (await job.send(fits)).status == "queued"


async def test_the_mailbox_holds_128_kib_of_utf8(job):
    for _ in range(4):
        assert (await job.send("é" * 16 * KIB)).status == "queued"
    assert (await job.send("a")).reason == "queue_full"


async def test_an_interrupt_that_does_not_fit_stops_nothing_but_cancel_still_does(job):
    for _ in range(32):
        await job.send("More.")
    assert (await job.send("Stop.", interrupt=True)).reason == "queue_full"
    assert (job.status, job.revision) == ("running", 0)
    assert await job.cancel()


async def test_32_messages_arrive_whole_and_in_order_and_make_room_again(autojump_clock):
    worker = agent("worker", after(1, "Draft."), after(1, "Draft."), echo)
    notes = [f"Note {n}." for n in range(32)]
    async with scripted(worker).subagents() as agents:
        job = await agents.start("worker", "Go.")
        await worker.model.received(1)
        assert {(await job.send(note)).status for note in notes} == {"queued"}
        assert (await job.send("One too many.")).reason == "queue_full"
        assert (await worker.model.received(2)).user_texts == ["Go.", *notes]
        await job.send("Room again.")
        assert (await job.wait()).output == "Room again."


@pytest.mark.parametrize("message", ["", "  ", None, b"bytes"])
async def test_a_message_must_be_text(job, message):
    with pytest.raises(ProfileError, match="must be text that isn't blank"):
        await job.send(message)


async def test_undelivered_input_is_released_when_the_task_ends(job):
    held = weakref.ref(scan := Attachment(b"%PDF-1.7", "application/pdf"))
    await job.send(["See this.", scan])
    del scan
    assert held()
    await job.cancel()
    gc.collect()
    assert held() is None
