"""What the adapters rely on in Pydantic AI. If an upgrade breaks one, this says which."""

import asyncio

import pydantic_ai
import pytest
import trio
from pydantic_ai import Agent, CallToolsNode, CancellationToken, ModelRequestNode, RunUsage
from pydantic_ai.direct import model_request
from pydantic_ai.exceptions import ModelHTTPError, RunCancelled
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart
from pydantic_ai.models import infer_model
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from tests.conformance.backend import CHAT, MESSAGES, RESPONSES
from tests.model_server import Hold, Status

HELLO = [ModelRequest.user_text_prompt("Hello.")]


@pytest.fixture(autouse=True)
def no_banner(monkeypatch):
    monkeypatch.setattr(pydantic_ai, "BANNER_ENABLED", False)  # Raises if the switch is gone.


@pytest.mark.parametrize(
    ("name", "protocol"), [(CHAT, "chat"), (RESPONSES, "responses"), (MESSAGES, "messages")]
)
async def test_the_model_layer_runs_on_plain_trio_and_hangs_up_when_cancelled(
    server, name, protocol
):
    thinking = Hold()
    server.script("", thinking)
    async with infer_model(name) as model, trio.open_nursery() as nursery:
        nursery.start_soon(model_request, model, HELLO)
        await thinking.reached()
        nursery.cancel_scope.cancel()
    assert (await thinking.abandoned()).protocol == protocol


@pytest.mark.parametrize("name", [CHAT, MESSAGES])
@pytest.mark.parametrize(("settings", "tries"), [({}, 3), ({"max_retries": 0}, 1)])
async def test_providers_retry_unseen_unless_told_not_to(server, name, settings, tries):
    script = server.script("", lambda request: Status(429, retry_after=0.001))
    async with infer_model(name) as model:
        with pytest.raises(ModelHTTPError):
            await model_request(model, HELLO, model_settings=settings)
    assert len(script.requests) == tries


@pytest.mark.parametrize("name", [CHAT, MESSAGES])
async def test_an_http_error_carries_the_whole_seconds_of_retry_after(server, name):
    server.script("", Status(429, retry_after=7))
    async with infer_model(name) as model:
        with pytest.raises(ModelHTTPError) as failure:
            await model_request(model, HELLO, model_settings={"max_retries": 0})
    assert failure.value.retry_after == 7


def test_adding_a_responses_usage_does_not_count_a_request():
    usage = RunUsage()
    usage.incr(RequestUsage(input_tokens=3))
    assert (usage.requests, usage.input_tokens) == (0, 3)


def test_a_run_takes_a_request_node_in_place_of_its_tool_step_and_enqueued_input_follows_it():
    heard = []

    async def respond(messages, info):
        heard.append([part.content for message in messages for part in message.parts])
        return ModelResponse([TextPart("Hi.")])

    async def main():
        async with Agent(FunctionModel(respond)).iter(message_history=HELLO) as run:
            node = run.next_node
            while not isinstance(node, CallToolsNode):
                node = await run.next(node)
            run.enqueue("Enqueued.")
            await run.next(ModelRequestNode(ModelRequest.user_text_prompt("Ours.")))

    asyncio.run(main())
    assert heard == [["Hello."], ["Hello.", "Hi.", "Ours.", "Enqueued."]]


def test_cancelling_a_run_spares_its_token_and_leaves_the_request_uncounted():
    token, usage, runs = CancellationToken(), RunUsage(), []

    async def respond(messages, info):
        runs[0].cancel()
        await asyncio.Event().wait()

    async def main():
        agent = Agent(FunctionModel(respond))
        async with agent.iter("Hello.", cancellation_token=token, usage=usage) as run:
            runs.append(run)
            async for _ in run:
                pass

    with pytest.raises(RunCancelled):
        asyncio.run(main())
    assert (token.cancelled, usage.requests) == (False, 0)
