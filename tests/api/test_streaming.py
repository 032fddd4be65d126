import asyncio

import pytest
import trio

from kedi_actors import KediRuntime, Profile, ProfileError
from kedi_actors.adapter import ProviderError
from kedi_actors.loop import stream
from kedi_actors.testing import call
from tests.actors.tools import Park, settle, worker


def typing(*pieces, then=None):
    """A step that streams each piece a second after the last."""

    async def step(request):
        for piece in pieces:
            request.write(piece)
            await trio.sleep(1)
        return then or "".join(pieces)

    return step


def shown(deltas):
    ids = list(dict.fromkeys(delta.message_id for delta in deltas))
    return [
        (ids.index(d.message_id), d.revision, "abandoned" if d.abandoned else d.text)
        for d in deltas
    ]


async def test_text_comes_as_it_is_generated_or_else_whole(autojump_clock):
    runtime, _ = worker(["Looking.", call("nothing")], typing("Hel", "lo."))
    async with runtime.subagents() as agents:
        job = await agents.start("worker", "Greet.", stream=True)
        deltas = [delta async for delta in job.stream()]
        assert (await job.wait()).output == "Hello."
    assert shown(deltas) == [(0, 0, "Looking."), (1, 0, "Hel"), (1, 0, "lo.")]


def test_offline_streams_under_asyncio():
    async def main():
        async with KediRuntime([Profile("a")], model="offline").subagents() as agents:
            job = await agents.start("a", "Greet.", stream=True)
            return [delta.text async for delta in job.stream()], (await job.wait()).output

    pieces, answer = asyncio.run(main())
    assert "".join(pieces) == answer


async def test_a_redirect_abandons_the_message_and_keeps_exactly_what_was_read(autojump_clock):
    runtime, model = worker(typing("The sky ", "is green", " and"), typing("Blue."))
    async with runtime.subagents() as agents:
        job = await agents.start("worker", "Describe.", stream=True)
        reader = job.stream()
        deltas = [await anext(reader), await anext(reader)]
        await trio.sleep(1.5)
        await job.send("No, it isn't.", interrupt=True)
        await settle()
        deltas += [delta async for delta in reader]
        transcript = (await job.wait()).transcript
    assert shown(deltas) == [
        (0, 0, "The sky "),
        (0, 0, "is green"),
        (0, 0, "abandoned"),
        (1, 1, "Blue."),
    ]
    _, said, notice, correction = model.requests[1].messages
    assert (said.kind, said.text, correction.text) == (
        "assistant",
        "The sky is green",
        "No, it isn't.",
    )
    assert "cut off" in notice.text and transcript[1].finish == "cut_off"


async def test_text_that_nobody_read_is_dropped_at_a_redirect(autojump_clock):
    runtime, model = worker(typing("Unread", "."), "Read.")
    async with runtime.subagents() as agents:
        job = await agents.start("worker", "Go.", stream=True)
        await settle()
        await job.send("Again.", interrupt=True)
        await job.wait()
        assert [delta.text async for delta in job.stream()] == ["Read."]
    assert [message.text for message in model.requests[1].messages] == ["Go.", "Again."]


async def test_a_try_that_breaks_off_is_abandoned_and_leaves_no_trace(autojump_clock):
    runtime, _ = worker(typing("Ha", then=ProviderError("It broke off.")), typing("Whole."))
    async with runtime.subagents() as agents:
        job = await agents.start("worker", "Go.", stream=True)
        deltas = [delta async for delta in job.stream()]
        assert str((await job.wait()).transcript) == "user: Go.\nmodel: Whole."
    assert shown(deltas) == [(0, 0, "Ha"), (0, 0, "abandoned"), (1, 0, "Whole.")]


async def test_a_slow_reader_slows_nothing_and_costs_bounded_memory(autojump_clock, monkeypatch):
    monkeypatch.setattr(stream, "MAX_CHARACTERS", 100)
    runtime, _ = worker(typing("a" * 20, "b" * 20))
    async with runtime.subagents() as agents:
        session = await agents.session("worker", stream=True)
        reader = session.stream()
        await session.send("Go.")
        deltas = [await anext(reader)]
        for _ in range(20):
            await session.reply()
            await session.send("More.")
        await session.reply()
        assert trio.current_time() == 42
    deltas += [delta async for delta in reader]
    whole = "a" * 20 + "b" * 20
    assert shown(deltas) == [
        (0, 0, "a" * 20),
        (0, 0, "abandoned"),
        *[(n, 17 + n, whole) for n in (1, 2, 3)],
    ]


async def test_readers_each_get_it_all_and_a_new_one_goes_on_from_where_they_were(autojump_clock):
    async def read(into):
        async for delta in session.stream():
            into.append(delta.text)
            if delta.text == "b":
                return

    runtime, _ = worker(typing("a", "b", "c"), tools=[Park().tool])
    async with runtime.subagents() as agents:
        session, left, right = await agents.session("worker", stream=True), [], []
        async with trio.open_nursery() as nursery:
            nursery.start_soon(read, left)
            nursery.start_soon(read, right)
            await settle()
            await session.send("Go.")
        assert left == right == ["a", "b"]
        assert (await anext(session.stream())).text == "c"


async def test_a_run_is_streamed_only_on_request():
    async with worker("Done.")[0].subagents() as agents:
        await (job := await agents.start("worker", "Go.")).wait()
        with pytest.raises(ProfileError, match="stream=True"):
            job.stream()
