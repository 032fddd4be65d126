"""The shortcuts past the providers' clients, and the pool of connections, change no request."""

import functools
import gc
import math
import re

import anthropic
import httpx2
import openai
import psutil
import pytest
import trio
from pydantic_ai.models import infer_model
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel

from kedi_actors import Attachment, KediRuntime, Profile, SubagentFailed, tool
from kedi_adapters import DirectAdapter
from kedi_adapters.pydantic import connections, models, shortcuts
from kedi_adapters.pydantic.deltas import JoiningDecoder
from tests.conformance.backend import CHAT, MESSAGES, RESPONSES
from tests.model_server import Call, Hold, Reply, Status

PNG = Attachment(b"\x89PNG\r\n\x1a\n", "image/png")
ODD = 'é "quoted" \\ \x00 \u2028 😀'


@tool(risk="read_only")
async def look(where: str, depth: float = 0.5, picture: bool = False) -> object:
    """Look somewhere."""
    if where == "nowhere":
        raise ValueError(ODD)
    return [ODD, PNG] if picture else ODD


async def converse(server, model, stream=False, **options):
    """The requests of one conversation that has every kind of part."""

    def call(number, arguments):
        return Call.raw("look", arguments, f"call_{number}")

    script = server.script(
        key := server.new_id("Key"),
        Reply("Looking.", call(1, '{"where": "é", "depth": 1e-7}'), reasoning="Hm."),
        Reply(call(2, '{"where": "nowhere"}'), call(3, "{")),
        call(4, '{"where": "up", "picture": true}'),
        Call("submit_result", task_summary="Done.", final_result=1),
    )
    profile = Profile("agent", instructions=key, model=model, tools=[look], **options)
    async with KediRuntime([profile]).subagents() as agents:
        await (await agents.start("agent", ODD, output_type=int, stream=stream)).wait()
    # The server numbers its ids, so they differ from one conversation to the next.
    return [
        (
            re.sub(r"(?<!call)_([0-9a-f]{16}|\d+)", "", repr(request.body)),
            request.headers,
        )
        for request in script.requests
    ]


@pytest.mark.parametrize("model", [CHAT, RESPONSES, MESSAGES])
@pytest.mark.parametrize(
    ("stream", "settings"),
    [
        (False, {}),
        (False, {"max_tokens": 2000}),
        (True, {"extra_body": {"seed": 7}, "extra_headers": {"x-team": "ours"}}),
    ],
)
async def test_the_same_requests_are_sent_without_them(
    server, monkeypatch, model, stream, settings
):
    quick = await converse(server, model, stream, settings=settings)
    monkeypatch.setattr(models, "with_shortcuts", lambda model: None)
    monkeypatch.setattr(models, "preparing_once", lambda model: model)
    plain = await converse(server, model, stream, settings=settings)

    for _, headers in [*quick, *plain]:
        del headers["content-length"]
    assert quick == plain and len(plain) == 4


@pytest.mark.parametrize(
    ("model", "walk"),
    [
        (CHAT, "openai.resources.chat.completions.completions.async_maybe_transform"),
        (RESPONSES, "openai.resources.responses.responses.async_maybe_transform"),
        (MESSAGES, "anthropic._base_client.async_prepare_request_data"),
    ],
)
async def test_a_client_neither_walks_nor_encodes_the_history(server, monkeypatch, model, walk):
    """If this fails, the private method that `shortcuts` overrides has moved."""
    module, _, name = walk.rpartition(".")
    usual, walked = getattr(pytest.importorskip(module), name), []

    def watched(data, *others, **options):
        walked.append(repr(data))
        return usual(data, *others, **options)

    monkeypatch.setattr(walk, watched)
    monkeypatch.setattr(f"{walk.partition('.')[0]}._base_client.openapi_dumps", None)
    script = server.script("", "Hi.")

    assert await DirectAdapter(infer_model(model)).invoke("A long history.") == "Hi."

    assert script.requests[0].text == "A long history."
    assert walked and "A long history." not in repr(walked)


@pytest.mark.parametrize("odd", [math.nan, b"bytes"])
async def test_a_setting_that_is_not_json_is_refused_and_not_sent(server, odd):
    script = server.script("", "Hi.")
    profile = Profile("agent", model=CHAT, settings={"extra_body": {"seed": odd}})

    with pytest.raises(SubagentFailed, match="JSON"):
        await KediRuntime([profile]).run("agent", "Hello.")

    assert not script.requests


@pytest.mark.parametrize(("stream", "deltas"), [(False, 3), (True, 5)])
async def test_claudes_deltas_are_joined_unless_they_are_read(server, monkeypatch, stream, deltas):
    """If this fails, the private method that `shortcuts` overrides has moved."""
    usual, seen = anthropic.AsyncAnthropic._process_response_data, []

    def watched(client, *, data, **others):
        seen.append(data["type"])
        return usual(client, data=data, **others)

    monkeypatch.setattr(anthropic.AsyncAnthropic, "_process_response_data", watched)
    server.script("", Reply(ODD, reasoning="Let me see."))

    async with KediRuntime([Profile("agent", model=MESSAGES)]).subagents() as agents:
        result = await (await agents.start("agent", "Hello.", stream=stream)).wait()

    assert result.output == ODD and seen.count("content_block_delta") == deltas


@pytest.mark.parametrize("ending", ["error", "nothing"])
@pytest.mark.parametrize("model", [MESSAGES, RESPONSES])
async def test_a_stream_that_breaks_off_unread_leaves_no_generator_open(server, model, ending):
    if model == RESPONSES:
        profile = {"openai_responses_requires_streaming": True}
        model = OpenAIResponsesModel(model.partition(":")[2], profile=profile)
    script = server.script("", Reply("Half of it", ending=ending), "Hi.")

    assert await DirectAdapter(model).invoke("Hello.") == "Hi."

    assert script.requests[0].body["stream"]
    gc.collect()  # Trio would warn of each, which fails the test.


async def test_only_like_deltas_of_one_block_are_joined():
    def text(index, piece):
        return f'{{"index":{index},"delta":{{"type":"text_delta","text":"{piece}"}}}}'

    async def chunks():
        for data in sent:
            yield f"event: content_block_delta\ndata: {data}\n\n".encode()

    odd = ["{", '{"delta":{"type":"text_delta"}}', text(1, "\\ud83d")]
    sent = [text(0, "a"), text(0, "b"), text(1, "c"), *odd, text(1, "d"), text(1, "e")]

    events = JoiningDecoder(anthropic._streaming.SSEDecoder()).aiter_bytes(chunks())

    assert [e.data async for e in events] == [text(0, "ab"), text(1, "c"), *odd, text(1, "de")]


@pytest.mark.parametrize("wrapped", ["create", "request"])
async def test_a_library_that_traces_openai_still_sees_the_history(server, monkeypatch, wrapped):
    kind = openai.AsyncOpenAI if wrapped == "request" else openai.resources.chat.AsyncCompletions
    usual, seen = getattr(kind, wrapped), []

    @functools.wraps(usual)
    async def traced(self, *arguments, **fields):
        seen.append((arguments[1].json_data if arguments else fields)["messages"])
        return await usual(self, *arguments, **fields)

    monkeypatch.setattr(kind, wrapped, traced)
    server.script("", "Hi.")

    await DirectAdapter(CHAT).invoke("Hello.")

    assert seen == [[{"role": "user", "content": "Hello."}]]


async def test_the_applications_own_client_stays_its_own(server):
    model = infer_model(CHAT)
    adapter, script = (
        DirectAdapter(model),
        server.script("", "Hi.", "Hi.", Status(429, 0.001), "Hi."),
    )

    await adapter.invoke("Hello.")
    model.client.api_key = "rotated"
    await adapter.invoke("Hello.")
    messages = [{"role": "user", "content": "Hello."}]
    await model.client.chat.completions.create(model="any", messages=messages)

    assert script.requests[1].headers["authorization"] == "Bearer rotated"
    assert len(script.requests) == 4  # It still retries for the application.


def test_a_view_leaves_none_of_its_resources_on_the_applications_client(server):
    model = infer_model(RESPONSES)

    assert shortcuts.with_shortcuts(model).client.conversations is not model.client.conversations


async def test_a_change_to_a_models_own_settings_reaches_the_next_request(server):
    model = OpenAIChatModel(CHAT.partition(":")[2], settings={"max_tokens": 10})
    script = server.script("", "Hi.", "Hi.")

    async with KediRuntime([Profile("agent", model=model)]).subagents() as agents:
        await (await agents.start("agent", "Hello.")).wait()
        model.settings["max_tokens"] = 20
        await (await agents.start("agent", "Hello.")).wait()

    assert [each.body["max_completion_tokens"] for each in script.requests] == [10, 20]


async def test_the_client_of_a_patched_model_does_not_retry_unseen(server):
    model, script = infer_model(CHAT), server.script("", Status(429, 0.001), "Hi.")
    model.request = functools.partial(model.request)

    await DirectAdapter(model).invoke("Hello.")

    assert [each.headers["x-stainless-retry-count"] for each in script.requests] == ["0", "0"]


async def test_a_model_may_ask_for_a_websocket_in_its_own_settings(server):
    settings = {"openai_transport": "websocket"}
    model = OpenAIResponsesModel(RESPONSES.partition(":")[2], settings=settings)
    server.script("", "Hi.")

    assert await DirectAdapter(model).invoke("Hello.") == "Hi."


async def test_a_client_that_the_application_kept_outlives_its_model(server):
    server.script("", lambda request: "Hi.")
    model = infer_model(CHAT)
    client = model.client

    await DirectAdapter(model).invoke("Hello.")
    del model
    gc.collect()
    await DirectAdapter(infer_model(CHAT)).invoke("Hello.")

    assert not client.is_closed()


def open_to(server):
    port = httpx2.URL(server.env["OPENAI_BASE_URL"]).port
    return {c.laddr for c in psutil.Process().net_connections() if c.raddr[1:] == (port,)}


async def test_connections_are_shared_bounded_and_closed_when_idle(server, monkeypatch):
    monkeypatch.setattr(connections, "_MOST", 3)
    monkeypatch.setattr(connections, "_IDLE_SECONDS", 1000)
    crowd, cut, adapter = Hold(), Hold(), DirectAdapter(CHAT)
    server.script("", lambda request: {"Crowd": crowd, "Cut": cut}.get(request.text, "Hi."))

    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(adapter.invoke, "Cut")
        await cut.reached(3)
        nursery.cancel_scope.cancel()
    assert not open_to(server)

    async with trio.open_nursery() as nursery:
        for _ in range(7):
            nursery.start_soon(adapter.invoke, "Crowd")
        await crowd.reached(3)
        used = open_to(server)
        crowd.release()
    await adapter.invoke("Alone")
    assert open_to(server) == used and len(used) == 3

    monkeypatch.setattr(connections, "_IDLE_SECONDS", -1)
    await adapter.invoke("Alone")
    assert len(open_to(server)) == 1


async def test_the_connections_of_a_model_that_was_dropped_are_closed(server):
    server.script("", lambda request: "Hi.")

    for _ in range(3):
        await DirectAdapter(infer_model(CHAT)).invoke("Hello.")
        gc.collect()

    assert len(open_to(server)) == 1
