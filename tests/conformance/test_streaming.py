import pytest

from tests.conformance.fixtures import Tools, order
from tests.model_server import Hold, Reply

pytestmark = pytest.mark.needs("streaming")


def messages(deltas):
    """The revision and the text of each message, and whether it was abandoned."""
    found = {}
    for delta in deltas:
        _, said, _ = found.get(delta.message_id, (0, "", False))
        found[delta.message_id] = delta.revision, said + delta.text, delta.abandoned
    return list(found.values())


async def test_text_comes_as_it_is_generated_and_reasoning_never(scenario, backend):
    midway = Hold()
    first = Reply("I'll read it.", backend.call("read", path="a"), reasoning="A private thought.")
    last = Reply("All is well.", reasoning="Another.", stalls=midway)
    scenario.profile("reviewer", first, last, tools=Tools().all)
    async with scenario.running("reviewer", stream=True) as job:
        deltas = []
        async for delta in job.stream():
            deltas.append(delta)
            if messages(deltas)[-1] == (0, "All is", False):
                midway.release()
        result = await job.wait()
    assert messages(deltas) == [(0, "I'll read it.", False), (0, "All is well.", False)]
    said = [("commentary", "I'll read it."), ("final", "All is well.")]
    assert scenario.events.messages(job) == said
    assert (result.usage.requests, result.usage.input_tokens, result.usage.output_tokens) == (
        2,
        20,
        10,
    )


async def test_a_redirect_abandons_the_message_and_the_model_sees_what_was_read(scenario):
    midway = Hold()
    script = scenario.profile(
        "reviewer", Reply("It is green, I am sure so.", stalls=midway), "Blue."
    )
    async with scenario.running("reviewer", stream=True) as job:
        reader = job.stream()
        deltas = [await anext(reader)]
        await job.send("No, look again.", interrupt=True)
        await midway.abandoned()
        deltas += [delta async for delta in reader]
        assert (await job.wait()).output == "Blue."
    assert messages(deltas) == [(0, "It is green, ", True), (1, "Blue.", False)]
    expected = ["It is green,", "cut off", "No, look again."]
    assert order(script.requests[-1], *expected, "I am sure") == expected


@pytest.mark.parametrize("ending", ["nothing", "error"])
async def test_a_stream_that_breaks_off_is_abandoned_and_tried_again(
    scenario, short_pauses, ending
):
    midway = Hold()
    script = scenario.profile(
        "reviewer", Reply("Half a word", stalls=midway, ending=ending), "Whole."
    )
    async with scenario.running("reviewer", stream=True) as job:
        reader = job.stream()
        deltas = [await anext(reader)]
        midway.release()
        deltas += [delta async for delta in reader]
        assert (await job.wait()).output == "Whole."
    [(_, _, abandoned), whole] = messages(deltas)
    assert abandoned and whole == (0, "Whole.", False)
    assert "Half" not in script.requests[-1].text
