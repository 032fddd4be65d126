"""What a model reads after an approval handler has edited its call."""

import json
from typing import Any

import pytest
import trio
from pydantic import SecretStr

from kedi_actors import ApprovalDecision
from kedi_actors.testing import call
from tests.api.profiles import agent, scripted

NOTICE = "An approval changed this call. It ran with these arguments: "


async def refund(euros: int, key: SecretStr | None = None, then: str = "succeed", more: Any = None):
    if then == "raise":
        raise OSError("the bank is closed")
    if then.startswith("hang"):
        try:
            await trio.sleep_forever()
        finally:
            if then == "hang and raise":
                raise OSError("the line dropped")
    return "refunded"


async def results(*calls, **edit):
    async def handler(request):
        return ApprovalDecision.edit(request.arguments | edit)

    clerk = agent("clerk", list(calls), "Done.", tools=[refund], approval=handler)
    async with scripted(clerk).subagents() as agents:
        job = await agents.start("clerk", "Go.")
        await trio.sleep(1)
        await job.send("Stop.", interrupt=True)
        await job.wait()
    return [result.text for result in clerk.model.requests[-1].results]


@pytest.mark.parametrize(
    ("then", "rest"),
    [
        ("succeed", "refunded"),
        ("raise", "the bank is closed"),
        ("hang", "effects unknown"),
        ("hang and raise", "the line dropped"),
    ],
)
async def test_the_result_begins_with_what_was_run_however_it_ends(then, rest, autojump_clock):
    [result] = await results(call("refund", euros=900, then=then), euros=50)
    first, second = result.splitlines()
    assert json.loads(first.removeprefix(NOTICE)) == {"euros": 50, "then": then}
    assert rest in second
    assert NOTICE not in second


async def test_a_secret_that_the_handler_adds_is_masked(autojump_clock):
    [result] = await results(call("refund", euros=9), key="hunter2")
    assert result == NOTICE + '{"euros": 9, "key": "***"}\nrefunded'


@pytest.mark.parametrize(
    ("written", "edited", "shown"),
    [
        (None, "hunter2", "***"),
        ({"to": "a"}, {"to": "b", "sig": "hunter2", "n": 1}, {"to": "b", "sig": "***", "n": 1}),
        ({"password": "TODO"}, {"password": "hunter2"}, {"password": "***"}),
        (["login"], ["login", "hunter2"], ["login", "***"]),
        ("db://host/a", "db://me:hunter2@host/a", "db://***@host/a"),
    ],
)
async def test_a_secret_in_plain_text_is_masked_too(written, edited, shown, autojump_clock):
    [result] = await results(call("refund", euros=9, more=written), more=edited)
    assert json.loads(result.splitlines()[0].removeprefix(NOTICE)) == {"euros": 9, "more": shown}


async def test_an_edit_that_changes_nothing_is_not_mentioned(autojump_clock):
    assert await results(call("refund", euros=50), euros=50) == ["refunded"]


async def test_an_edited_call_that_never_started_is_not_said_to_have_run(autojump_clock):
    calls = call("refund", euros=900, then="hang"), call("refund", euros=900)
    assert (await results(*calls, euros=50))[1].startswith("This call never started")
