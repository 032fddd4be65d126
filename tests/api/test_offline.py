import pydantic
import trio

from kedi_actors import Profile
from tests.api.profiles import ping, scripted


class Review(pydantic.BaseModel):
    verdict: str
    score: int = pydantic.Field(ge=3, le=5)


def offline(**options):
    return scripted(Profile("a", **options), model="offline")


async def test_it_says_that_it_is_a_stand_in_and_quotes_its_input(autojump_clock):
    done = await offline().run("a", "Check\n  the backups.")
    assert done.output == "[offline stand-in] Received: Check the backups."


async def test_its_placeholders_show_input_that_came_while_it_was_thinking(autojump_clock):
    async with offline().subagents() as agents:
        job = await agents.start("a", "Review it.", output_type=Review)
        await trio.sleep(0.1)
        await job.send("Just the restores.", interrupt=True)
        done = await job.wait()
    assert done.output.verdict == "[offline stand-in] Received: Review it. | Just the restores."
    assert 3 <= done.output.score <= 5


async def test_it_says_so_even_when_the_result_has_no_room_for_words(autojump_clock):
    done = await offline().run("a", "Count.", output_type=int)
    assert done.task_summary.startswith("[offline stand-in]")


async def test_it_calls_only_read_only_tools_and_only_once(autojump_clock):
    async def wipe():
        raise AssertionError

    done = await offline(tools=[ping, wipe], approval="allow").run("a", "Go.")
    assert (done.usage.tool_calls, done.usage.requests) == (1, 2)
    assert "1 ok, 0 failed" in done.output


async def test_its_quote_stays_short_and_keeps_the_first_and_last_input(autojump_clock):
    async with offline().subagents() as agents:
        job = await agents.start("a", "Start " + "é" * 100_000)
        for n in range(20):
            await job.send(f"Note {n}.")
        said = (await job.wait()).output
    assert "Received: Start" in said
    assert said.endswith("Note 19.")
    assert len(said) < 300
