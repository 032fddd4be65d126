"""The loopback model server, as the providers' own SDKs see it."""

import asyncio
import json
import threading
import urllib.error
import urllib.request

import anthropic
import openai
import pytest
import trio

from tests.model_server import Call, Hold, Item, ModelServer, Reply, Status, Text
from tests.model_server.clients import SCHEMA, Chat, Messages, Responses

BAD_REQUEST = (openai.BadRequestError, anthropic.BadRequestError)
HELLO = Item("user", "Hello")
CALL = Item("call", "{}", "look", "c1")
RESULT = Item("result", "found", "look", "c1")

plain_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


def only(*clients):
    return pytest.mark.parametrize("client", clients, indirect=True)


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture(params=[Chat, Responses, Messages])
async def client(request, server):
    client = request.param(server)
    async with client.sdk:
        yield client


@plain_and_streamed
async def test_a_conversation_reads_the_same_in_every_protocol(server, client, stream):
    script = server.script(
        "librarian",
        ["Looking.", Call("look", key="a"), Call("look", name="b")],
        Reply("Found both.", input_tokens=70, output_tokens=7, reasoning="Both are there."),
    )

    first = await client.ask([HELLO], "You are a librarian.", stream)
    said, a, b = first.items
    assert [item.text for item in first.items] == ["Looking.", '{"key": "a"}', '{"name": "b"}']
    assert first.usage == (10, 5)

    results = [Item("result", "B", "look", b.call_id), Item("result", "A", "look", a.call_id)]
    history = [HELLO, said, a, b, *results, Item("user", "Hurry")]
    second = await client.ask(history, "You are a librarian.", stream)
    assert second.items == [Item("assistant", "Found both.")]
    assert (second.usage, second.reasoning) == ((70, 7), "Both are there.")

    request = await script.received(2)
    assert request.protocol == type(client).__name__.lower()
    assert (request.model, request.system) == ("test", "You are a librarian.")
    assert (request.tools, request.descriptions) == ({"look": SCHEMA}, {"look": "Look it up."})
    assert request.size == int(request.headers["content-length"])
    assert request.items == history
    assert (request.user_texts, request.results) == (["Hello", "Hurry"], results)
    assert server.requests == script.requests


async def test_broken_calls_and_results_are_refused(server, client):
    server.script("", "Unspent.")
    broken = {
        "has no result": [HELLO, CALL, HELLO],
        "has no call": [HELLO, RESULT],
        "answered twice": [HELLO, CALL, RESULT, RESULT],
        "must be unique": [HELLO, CALL, RESULT, CALL, RESULT],
        "match pattern": [HELLO, Item("call", "{}", "functions.look", "c1"), RESULT],
    }
    for reason, history in broken.items():
        with pytest.raises(BAD_REQUEST, match=reason) as caught:
            await client.ask(history)
        assert caught.value.type == "invalid_request_error"
        assert reason in server.refusals.pop()
    assert (await client.ask([HELLO, CALL, RESULT])).items[0].text == "Unspent."


async def test_only_responses_accepts_a_late_result(server, client):
    server.script("", "Fine.")
    history = [HELLO, CALL, HELLO, Item("assistant", "Hm."), RESULT]
    if isinstance(client, Responses):
        await client.ask(history)
    else:
        with pytest.raises(BAD_REQUEST, match="directly follow"):
            await client.ask(history)


@only(Messages)
async def test_anthropic_refuses_empty_text_and_text_before_a_result(client):
    for text in ("", " "):
        with pytest.raises(BAD_REQUEST, match="empty"):
            await client.ask([Item("user", text)])
    with pytest.raises(BAD_REQUEST, match="come first"):
        await client.ask([HELLO, CALL, HELLO, RESULT])


def post(server, path, **body):
    """The reply to a body that no SDK would build, or else the words of its refusal."""
    try:
        data = json.dumps({"model": "test", **body}).encode()
        with urllib.request.urlopen(f"{server.url}/v1/{path}", data) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        with error:
            return json.load(error)["error"]["message"]


USER = {"role": "user", "content": "Hello"}


@pytest.mark.parametrize(
    ("client", "call", "reason"),
    [
        (Chat, Item("call", "{oops", "look", "c1"), "valid dictionary"),
        (Chat, Item("call", "{}", "look", "c" * 41), "too long"),
        (Responses, Item("call", "{}", "look", "c" * 65), "too long"),
        (Messages, Item("call", "[]", "look", "c1"), "valid dictionary"),
        (Messages, Item("call", "{}", "look", "functions.look:0"), "match pattern"),
    ],
    indirect=["client"],
)
async def test_each_provider_has_its_own_rules_for_a_call(client, call, reason):
    with pytest.raises(BAD_REQUEST, match=reason):
        await client.ask([HELLO, call, Item("result", "found", "look", call.call_id)])


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ({"messages": [USER, USER]}, "must alternate"),
        ({"messages": [{"role": "user", "content": "\ud83d"}]}, "surrogate"),
        ({"tools": [{"function": {"name": "a", "parameters": {"anyOf": []}}}]}, "top level"),
        ({"tools": [{"function": {"name": f"t{n}"}} for n in range(129)]}, "too long"),
    ],
)
def test_what_real_chat_servers_refuse_is_refused(server, body, reason):
    assert reason in post(server, "chat/completions", **{"messages": [USER], **body})


def test_reasoning_and_the_item_after_it_go_back_together(server):
    server.script("", lambda request: Reply("Hi.", reasoning="Greet."))
    reasoning, said = post(server, "responses", input=[USER])["output"]
    assert "following item" in post(server, "responses", input=[USER, reasoning, USER])
    assert "required 'reasoning'" in post(server, "responses", input=[USER, said, USER])
    assert post(server, "responses", input=[USER, reasoning, said, USER])["status"] == "completed"


def test_signed_thinking_is_bound_to_all_that_came_before_it(server):
    server.script("", lambda request: Reply("Hi.", reasoning="Greet."))
    said = {"role": "assistant", "content": post(server, "messages", messages=[USER])["content"]}
    body = {"messages": [USER, said, USER]}
    assert post(server, "messages", **body)["stop_reason"] == "end_turn"
    for change in (
        {"system": "Be brief."},
        {"tools": [{"name": "look"}]},
        {"messages": [{**USER, "content": "Bye"}, said, USER]},
    ):
        assert "different conversation" in post(server, "messages", **body | change)


def test_a_model_may_have_a_window_and_refuse_a_forced_call(server):
    server.script("", "Hi.", window=50, refuses_forcing=True)
    assert "tool_choice" in post(server, "messages", messages=[USER], tool_choice={"type": "any"})
    assert "too long" in post(server, "messages", messages=[USER] * 10)
    assert post(server, "messages", messages=[USER])["stop_reason"] == "end_turn"
    assert not server.refusals


async def test_a_plain_response_can_break_off(server, client):
    server.script("", Reply("The answer is", ending="nothing"))
    with pytest.raises((openai.APIConnectionError, anthropic.APIConnectionError)):
        await client.ask([HELLO])


@only(Responses)
async def test_phases_and_raw_calls_arrive_as_written(server, client):
    server.script("", [Text("Wait.", phase="commentary"), Call.raw("look", "{oops", id="mine")])
    text, call = (await client.sdk.responses.create(model="test", input="Hello")).output
    assert (text.phase, call.arguments, call.call_id) == ("commentary", "{oops", "mine")


@plain_and_streamed
async def test_a_rate_limit_says_when_to_retry(server, client, stream):
    server.script("", Status(429, retry_after=3, message="Slow down"))
    with pytest.raises((openai.RateLimitError, anthropic.RateLimitError), match="Slow") as caught:
        await client.ask([HELLO], stream=stream)
    assert caught.value.response.headers["Retry-After"] == "3"


@only(Chat)
async def test_the_longest_key_wins_and_a_last_callable_repeats(server, client):
    server.script("", "Anyone.")
    server.script("echo", lambda request: request.text)
    for system, expected in [("an echo", "Hello"), ("an echo", "Hello"), ("other", "Anyone.")]:
        assert (await client.ask([HELLO], system)).items[0].text == expected


@only(Chat)
async def test_a_script_that_fails_or_runs_out_is_recorded(server, client):
    server.script("key", lambda request: 1 / 0, "Last.")
    with pytest.raises(BAD_REQUEST, match="ZeroDivisionError"):
        await client.ask([HELLO], "key")
    await client.ask([HELLO], "key")
    with pytest.raises(BAD_REQUEST, match="no step for request 3"):
        await client.ask([HELLO], "key")
    with pytest.raises(BAD_REQUEST, match="No script"):
        await client.ask([HELLO], "other")
    assert [type(error) for error in server.errors] == [ZeroDivisionError, LookupError, LookupError]


@plain_and_streamed
async def test_a_held_request_is_answered_on_release(server, client, stream, nursery):
    hold = Hold(then=lambda request: "Late." if released else "Early.")
    released = False
    server.script("", hold)

    async def release():
        nonlocal released
        await hold.reached()
        released = True
        hold.release()

    nursery.start_soon(release)
    assert (await client.ask([HELLO], stream=stream)).items[0].text == "Late."


async def test_a_hold_notices_that_its_client_hung_up(server, client):
    hold = Hold(then="Never.")
    server.script("", hold)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(client.ask, [HELLO])
        await hold.reached()
        nursery.cancel_scope.cancel()
    await hold.abandoned()
    assert server.errors == []


async def test_stopping_drops_held_requests_and_leaves_no_thread():
    async def ask(client):
        async with client.sdk:
            with pytest.raises(openai.APIConnectionError):
                await client.ask([HELLO])

    hold = Hold(then="Never.")
    async with trio.open_nursery() as nursery:
        with ModelServer() as server:
            server.script("", hold)
            nursery.start_soon(ask, Chat(server))
            await hold.reached()
    assert not [each for each in threading.enumerate() if each.name.startswith("model-server")]


def test_asyncio_can_wait_for_a_request_and_cancel_the_wait(server):
    script = server.script("", "Hi.")

    async def give_up():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await script.received(1)

    async def wait():
        client = Chat(server)
        async with client.sdk:
            request, _ = await asyncio.gather(script.received(1), client.ask([HELLO]))
        assert request.user_texts == ["Hello"]

    asyncio.run(give_up())  # Its loop is closed by the time that the request comes.
    asyncio.run(wait())
    assert server.errors == []
