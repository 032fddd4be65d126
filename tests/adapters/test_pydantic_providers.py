"""Models that need asyncio or a thread, and what is particular to one provider."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import openai
import pydantic_ai.models
import pytest
import sniffio
import trio
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai import Agent, InstrumentationSettings
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models import infer_model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentedModel
from pydantic_ai.models.mistral import MistralModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.mistral import MistralProvider
from pydantic_ai.providers.openai import OpenAIProvider

from kedi_actors import KediRuntime, Profile, SubagentFailed
from kedi_actors.loop import retries
from kedi_adapters import DirectAdapter
from tests.conformance.backend import CHAT, MESSAGES, RESPONSES
from tests.conformance.fixtures import TASK, Scenario, Tools, order
from tests.model_server import Call, Hold, Status

HOSTS = pytest.mark.parametrize(
    "host", [trio.run, lambda main: asyncio.run(main())], ids=["trio", "asyncio"]
)


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE_SECONDS", 0.001)


@pytest.fixture
def libraries(monkeypatch):
    """Where each request of a chat model was made."""
    seen, request = [], OpenAIChatModel.request

    def noting(*args):
        seen.append(sniffio.current_async_library())
        return request(*args)

    monkeypatch.setattr(OpenAIChatModel, "request", noting)
    return seen


class Subclass(OpenAIChatModel):
    pass


class AiohttpTransport(httpx2.AsyncHTTPTransport):
    """Named as the SDKs' own is."""


def on_aiohttp():
    client = openai.AsyncOpenAI(http_client=httpx2.AsyncClient(transport=AiohttpTransport()))
    return OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(openai_client=client))


@pytest.mark.parametrize(
    ("build", "library"),
    [
        (lambda: CHAT, "trio"),
        (lambda: infer_model(CHAT), "trio"),
        (lambda: FallbackModel(InstrumentedModel(infer_model(CHAT)), MESSAGES, RESPONSES), "trio"),
        (lambda: FallbackModel(CHAT, "test"), "asyncio"),
        (lambda: Subclass("gpt-4o-mini"), "asyncio"),
    ],
    ids=["name", "object", "known wrappers", "mixed fallback", "subclass"],
)
async def test_only_a_model_known_to_work_on_trio_runs_there(server, libraries, build, library):
    server.script("", "Fine.")
    assert await DirectAdapter(build()).invoke(TASK) == "Fine."
    assert libraries == [library]


async def test_a_client_on_aiohttp_gets_asyncio(server, libraries, monkeypatch):
    monkeypatch.setattr(pydantic_ai.models, "ALLOW_MODEL_REQUESTS", False)  # It opens no session.
    with pytest.raises(SubagentFailed):
        await DirectAdapter(on_aiohttp()).invoke(TASK)
    assert libraries == ["asyncio"]


def test_under_asyncio_a_model_object_shares_its_client_with_the_application(server, libraries):
    server.script("", lambda request: "Fine.")

    async def main():
        async with infer_model(CHAT) as model:
            await model.client.chat.completions.create(
                model="gpt-4o-mini", messages=[{"role": "user", "content": "Hi."}]
            )
            for each in (model, CHAT):
                await KediRuntime([Profile("a")], model=each).run("a", TASK)

    asyncio.run(main())
    assert libraries == ["asyncio", "trio"]


@HOSTS
def test_a_function_model_may_await_asyncio(host):
    async def respond(messages, info):
        await asyncio.sleep(0)
        return ModelResponse([TextPart("Fine.")])

    async def main():
        assert await DirectAdapter(FunctionModel(respond)).invoke(TASK) == "Fine."

    host(main)


async def test_the_test_model_works_by_name(adapter):
    assert await adapter("test").produce(TASK, int) == 0


async def test_requests_can_be_forbidden(server, adapter, monkeypatch):
    monkeypatch.setattr(pydantic_ai.models, "ALLOW_MODEL_REQUESTS", False)
    with pytest.raises(SubagentFailed, match="ALLOW_MODEL_REQUESTS"):
        await adapter(CHAT).invoke(TASK)
    assert not server.requests


async def test_instrumenting_all_agents_covers_the_request(server, adapter, monkeypatch):
    monkeypatch.delenv("OTEL_SDK_DISABLED")
    server.script("", "Fine.")
    spans, tracers = InMemorySpanExporter(), TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    Agent.instrument_all(InstrumentationSettings(tracer_provider=tracers))
    try:
        await adapter(CHAT).invoke(TASK)
    finally:
        Agent.instrument_all(False)
    assert [span.name for span in spans.get_finished_spans()].count("chat gpt-4o-mini") == 1


async def test_mistral_takes_a_retry_a_tool_and_a_redirect(server, adapter):
    provider = MistralProvider(api_key="dummy", base_url=server.url)
    scenario = Scenario(server, adapter(MistralModel("mistral-large-latest", provider=provider)))
    thinking = Hold()
    steps = [Status(503), Call("read", path="a"), thinking, "Fine."]
    script = scenario.profile("reviewer", *steps, tools=Tools().all)
    async with scenario.running("reviewer") as job:
        await thinking.reached()
        await job.send("Be brief.", interrupt=True)
        await thinking.abandoned()
        result = await job.wait()
    assert (result.output, result.usage.requests) == ("Fine.", 4)
    assert order(script.requests[-1], "text of a", "Be brief.") == ["text of a", "Be brief."]


@pytest.mark.parametrize(
    ("settings", "cached"),
    [({}, True), ({"cache": False}, False), ({"anthropic_cache": False}, False)],
)
async def test_claude_caches_unless_a_setting_says_otherwise(server, adapter, settings, cached):
    scenario = Scenario(server, adapter(MESSAGES))
    script = scenario.profile("reviewer", "Fine.", settings=settings)
    await scenario.run("reviewer")
    assert ("cache_control" in json.dumps(script.requests[0].body)) is cached


@pytest.mark.parametrize(("settings", "forced"), [({}, True), ({"tool_choice": "auto"}, False)])
async def test_a_result_is_forced_unless_a_setting_says_otherwise(scenario, settings, forced):
    answer = Call("submit_result", task_summary="Done.", final_result=1)
    script = scenario.profile("reviewer", answer, settings=settings)
    await scenario.run("reviewer", output_type=int)
    assert script.requests[0].forces_a_call is forced


class Bedrock(BaseHTTPRequestHandler):
    """Each step is a status, a stop reason, or an event to wait for."""

    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers["content-length"])).decode())
        step = self.server.steps.pop(0)
        if isinstance(step, threading.Barrier):
            step.wait(60)  # It has arrived.
            step.wait(60)  # The test is over.
            return
        body = {
            "output": {"message": {"role": "assistant", "content": [{"text": "Fine."}]}},
            "stopReason": step,
            "usage": {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15},
        }
        sent = json.dumps(body).encode()
        self.send_response(step if isinstance(step, int) else 200)
        self.send_header("content-length", str(len(sent)))
        self.end_headers()
        self.wfile.write(sent)

    def log_message(self, *args):
        pass


@pytest.fixture
def bedrock(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Bedrock) as server:
        server.bodies = []
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
        }.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


BEDROCK = "bedrock:us.anthropic.claude-sonnet-4-6"
UNSTREAMED = Profile("a", settings={"max_tokens": 100})


async def test_every_try_on_bedrock_is_counted_and_cached(bedrock, adapter):
    bedrock.steps = [429, 503, "malformed_tool_use", "end_turn"]
    result = await KediRuntime([UNSTREAMED], adapter=adapter(BEDROCK)).run("a", TASK)
    assert (result.output, result.usage.requests) == ("Fine.", 4)
    assert all("cachePoint" in body for body in bedrock.bodies)


async def test_a_redirect_does_not_wait_for_bedrocks_thread(bedrock, adapter):
    bedrock.steps = [stuck := threading.Barrier(2), "end_turn"]
    async with KediRuntime([UNSTREAMED], adapter=adapter(BEDROCK)).subagents() as agents:
        job = await agents.start("a", TASK)
        await trio.to_thread.run_sync(stuck.wait, 60)
        await job.send("Be brief.", interrupt=True)
        try:
            assert (await job.wait()).output == "Fine."
        finally:
            await trio.to_thread.run_sync(stuck.wait, 60)
