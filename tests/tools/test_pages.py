import json

import pytest

from kedi_actors.testing import call, result
from tests.api.profiles import agent, delegate, forever, on_run, reply, team

PAGE = 32 * 1024


def read_on(request):
    page = reply(request)
    if page["next_offset"] is None:
        return "Done."
    return call("read_subagent_result", run_id=page["run_id"], offset=page["next_offset"])


def joined(results):
    assert all(len(each.text.encode()) <= PAGE for each in results)
    return "".join(json.loads(each.text)["text"] for each in results)


async def test_seven_children_of_a_megabyte_leave_the_request_small_and_the_rest_readable():
    def report(name):
        return "".join(f"{name}:{n:07} " for n in range(100_000))

    runtime, lead = team(
        agent("worker", lambda request: report(request.user_texts[0])),
        steps=[[delegate("worker", name) for name in "ABCDEFG"], read_on],
    )
    await runtime.run("lead", "Go.")
    request = lead.requests[1]
    assert sum(len(message.text.encode()) for message in request.messages) < 7 * PAGE + 1024
    assert all(reply(request, n)["truncated"] for n in range(7))
    assert joined(lead.requests[-1].results[6:]) == report("G")
    assert len(report("G")) == 1_000_000


@pytest.mark.parametrize("letter", ["é", "😀", '"', "\x00", "\u2028"], ids=ascii)
async def test_a_page_fits_however_its_characters_are_encoded(letter):
    runtime, lead = team(
        agent("worker", "a" + letter * 40_000), steps=[delegate("worker"), read_on]
    )
    await runtime.run("lead", "Go.")
    assert joined(lead.requests[-1].results) == "a" + letter * 40_000


async def test_a_long_structured_result_reads_back_as_json_and_python_gets_it_whole():
    rows = list(range(20_000))
    worker = agent("worker", result(rows, "Counted."), output_type=list[int])
    runtime, lead = team(worker, steps=[delegate("worker"), read_on])
    await runtime.run("lead", "Go.")
    assert reply(lead.requests[1])["task_summary"] == "Counted."
    assert json.loads(joined(lead.requests[-1].results))["final_result"] == rows
    assert (await runtime.run("worker", "Go.")).output == rows


async def test_reading_past_the_end_gives_an_empty_last_page():
    steps = [delegate("worker"), on_run("read_subagent_result", offset=99), "Done."]
    runtime, lead = team(agent("worker", "Short."), steps=steps)
    await runtime.run("lead", "Go.")
    page = reply(lead.requests[-1])
    assert (page["text"], page["next_offset"], page["total_chars"]) == ("", None, 6)


async def test_a_run_with_no_result_yet_cannot_be_read():
    steps = [delegate("worker", background=True), on_run("read_subagent_result"), "Done."]
    runtime, lead = team(agent("worker", forever), steps=steps, lead={"fail_closed": False})
    await runtime.run("lead", "Go.")
    assert "has no result: it is running" in lead.requests[-1].results[-1].text
