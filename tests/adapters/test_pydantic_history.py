"""Pydantic AI's `Agent` announces the removal of any tool that was called and that it doesn't know.

That would be untrue, and many chat templates refuse a system message in mid-conversation.
"""

import json
import weakref
from types import SimpleNamespace

import pytest

from kedi_actors.adapter import Input, Prompt, Reply
from kedi_adapters.pydantic.messages import Messages
from tests.conformance.backend import CHAT, MESSAGES, RESPONSES
from tests.conformance.fixtures import Scenario, Tools
from tests.model_server import Call, Hold

NUMBER = {"type": "integer"}


@pytest.fixture(params=[CHAT, RESPONSES, MESSAGES])
def scenario(request, adapter, server):
    yield Scenario(server, adapter(request.param))
    assert not server.refusals


def submit(value):
    return Call("submit_result", task_summary="Done.", final_result=value)


def check_nothing_is_announced(script, requests):
    assert len(script.requests) == requests
    instructions = script.requests[0].system.partition("\n\nFinish by")[0]
    for request in script.requests:
        assert request.system.removesuffix("\n\nFinish by calling submit_result.") == instructions
        assert "no longer available" not in json.dumps(request.body)


async def test_no_request_says_that_the_result_tool_is_gone(scenario):
    thinking = Hold(then=submit(1))
    script = scenario.profile("counter", submit("one"), thinking, submit(2), submit(3), "Four.")
    async with scenario.running("counter", final_schema=NUMBER) as job:
        await thinking.reached()  # The repair.
        await job.send("Count the late one too.")
        thinking.release()
        assert (await job.wait()).output == 2
        job = await job.follow_up("And now?", final_schema=NUMBER)
        assert (await job.wait()).output == 3
        job = await job.follow_up("Say the next in words.")
        await job.wait()
    check_nothing_is_announced(script, requests=5)


async def test_no_request_says_that_an_invented_tool_is_gone(scenario):
    script = scenario.profile("counter", Call("abacus"), "Done.", tools=Tools().all)
    await scenario.run("counter")
    check_nothing_is_announced(script, requests=2)


def test_a_message_is_converted_once_and_forgotten_along_with_it():
    convert, request = Messages(in_blocks=False), SimpleNamespace(instructions="")
    request.messages = [Prompt(inputs=(Input("One."),)), Reply("Two."), Prompt()]
    converted = [weakref.ref(each) for each in convert(request)]
    assert all(made is kept() for made, kept in zip(convert(request), converted, strict=True))
    del request
    assert [kept() for kept in converted] == [None] * 3
