import json

import pytest

from kedi_actors import Attachment, Profile, SubagentFailed, SubagentUsageLimits, Transcript, tool
from kedi_actors.adapter import Compaction, ProviderError
from kedi_actors.testing import ScriptedModel, call, tokens
from tests.actors.tools import scripted

WINDOW = 4000


@tool(risk="read_only")
async def read(page: int, size: int = 3000):
    return f"page {page} ".ljust(size, ".")


@tool
async def pay(order: int):
    return f"paid {order}"


class Small:
    """A model that counts three characters to a token, and refuses more than its window."""

    def __init__(self, step):
        self.refused, self.summaries, self._step = 0, [], step
        self.model = ScriptedModel(self._respond)

    def _respond(self, request):
        used = sum(len(message.text) + 10 for message in request.messages) // 3 + 100
        used += sum(len(a.data) for message in request.messages for a in message.attachments)
        if used > WINDOW:
            self.refused += 1
            return ProviderError(f"prompt is too long: {used} tokens > {WINDOW} maximum", 400)
        if "notes from which" in request.instructions:
            self.summaries.append(request)
            return [f"Notes {len(self.summaries)}.", tokens(used)]
        step = self._step(request)
        if isinstance(step, Exception):
            return step
        return [*(step if isinstance(step, list) else [step]), tokens(used)]

    def runtime(self, **options):
        options = {"limits": SubagentUsageLimits(500, 500), "approval": "allow"} | options
        return scripted(Profile("a", model=self.model, tools=[read, pay], **options))


def counting(steps):
    steps = iter(steps)
    return lambda request: next(steps)


async def test_old_results_go_first_and_the_transcript_keeps_them():
    small = Small(counting([*(call("read", page=n) for n in range(8)), "Done."]))
    done = await small.runtime(context_window=WINDOW).run("a", "Read it all.")
    first, *_, last = small.model.requests[-1].results
    assert "read_tool_result" in first.text and len(first.text) < 400 and len(last.text) == 3000
    assert (small.refused, small.summaries, done.usage.requests) == (0, [], 9)
    assert {len(result.text) for result in done.transcript.results} == {3000}
    assert Transcript.from_json(done.transcript.to_json()) == done.transcript


@pytest.mark.parametrize("window", [WINDOW, None], ids=["known", "learned"])
async def test_a_300_turn_session_on_a_small_window_goes_on_working(window):
    def step(request):
        last = request.messages[-1]
        if last.kind == "result":
            return "Settled. " * 20
        order = int(last.text.split()[1])
        return call("pay", order=order) if order % 10 == 0 else call("read", page=order, size=500)

    small = Small(step)
    async with small.runtime(context_window=window).subagents() as agents:
        session = await agents.session("a")
        for number in range(300):
            await session.send(f"Order {number} " + "please " * 20)
            assert (await session.reply()).output.startswith("Settled.")

    assert small.refused == (0 if window else 1)
    assert session.usage.requests == 600 + len(small.summaries) + small.refused
    last = "\n".join(message.text for message in small.model.requests[-1].messages)
    assert f"Notes {len(small.summaries)}." in last and "Order 0 " in last
    assert all(json.dumps({"order": n}) in last for n in range(0, 300, 10))
    assert f"Notes {len(small.summaries) - 1}." in small.summaries[-1].user_texts[0]
    assert len(session.transcript.results) == 300


async def test_the_task_and_the_owners_input_outlast_every_summary():
    steps = [["Thinking. " * 150, call("read", page=n, size=10)] for n in range(30)]

    async def respond(request):
        if len(model.requests) == 3:
            await job.send("Only in French.")
        return "Notes." if not request.tools else steps.pop() if steps else "Done."

    model = ScriptedModel(respond)
    profile = Profile("a", model=model, tools=[read], context_window=2000)
    async with scripted(profile).subagents() as agents:
        job = await agents.start("a", "Translate the book.")
        transcript = (await job.wait()).transcript
    assert sum(isinstance(each, Compaction) and bool(each.summary) for each in transcript) > 2
    assert model.requests[-1].user_texts[:2] == ["Translate the book.", "Only in French."]


async def test_one_result_that_is_larger_than_the_window_is_cut_to_fit():
    small = Small(counting([call("read", page=1, size=60_000), "Done."]))
    assert (await small.runtime().run("a", "Read.")).output == "Done."
    assert small.model.requests[-1].results[0].text.startswith("page 1 ....")


async def test_a_task_that_cannot_fit_fails_in_the_providers_words():
    small = Small(counting([]))
    with pytest.raises(SubagentFailed, match="prompt is too long"):
        await small.runtime(context_window=WINDOW).run("a", "word " * 5000)
    assert small.refused == 1


@pytest.mark.parametrize("window", [WINDOW, None], ids=["known", "learned"])
@pytest.mark.parametrize("before", [0, 2])
@pytest.mark.parametrize(
    "large", ["word " * 6000, Attachment(b"x" * 9000, "application/pdf")], ids=["text", "pdf"]
)
async def test_a_message_that_cannot_fit_fails_only_its_own_turn(window, before, large):
    small = Small(lambda request: "Yes.")
    async with small.runtime(context_window=window).subagents() as agents:
        session = await agents.session("a")
        for message in [*["Hello."] * before, large, *["Well? " * 200] * 6]:
            await session.send(message)
            if message is large:
                with pytest.raises(SubagentFailed, match="prompt is too long"):
                    await session.reply()
            else:
                assert (await session.reply()).output == "Yes."
    assert len(small.summaries) <= 2


async def test_a_resumed_runs_task_outlasts_every_summary():
    steps = [["Thinking. " * 150, call("read", page=n, size=10)] for n in range(20)]
    small = Small(counting(["Hi.", steps[0], OSError("no route"), *steps, "Done."]))
    async with small.runtime(context_window=WINDOW).subagents() as agents:
        await (job := await agents.start("a", "Hello.")).wait()
        with pytest.raises(SubagentFailed):
            await (job := await job.follow_up("Translate the book.")).wait()
        await (await job.resume()).wait()
    assert small.summaries
    assert small.model.requests[-1].user_texts[:2] == ["Hello.", "Translate the book."]


async def test_a_summary_is_made_from_the_whole_of_a_long_message_among_short_ones():
    small = Small(lambda request: "Yes. " * 20)
    async with small.runtime(context_window=WINDOW).subagents() as agents:
        session = await agents.session("a")
        for message in ["Hello.", "Filler. " * 150 + "The code is 4711.", *["And? " * 20] * 45]:
            await session.send(message)
            await session.reply()
    assert "The code is 4711." in small.summaries[0].user_texts[0]
