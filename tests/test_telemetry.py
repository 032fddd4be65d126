import asyncio
import json

import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from kedi_actors import CleanupTimeout, KediRuntime, Profile, SubagentFailed, tool
from kedi_actors.adapter import ModelAdapter, Reply
from kedi_actors.observe import tracing
from kedi_actors.testing import ScriptedModel, call
from tests.actors.tools import Park, settle, worker
from tests.conformance.backend import CHAT
from tests.model_server import Call, Status
from tests.programs import run_program


class Sdk:
    """Stands where the global providers do, which a process can set only once."""

    def __init__(self, monkeypatch):
        monkeypatch.delenv("OTEL_SDK_DISABLED")
        self._exporter, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        tracers, meters = TracerProvider(), MeterProvider([self._reader])
        tracers.add_span_processor(SimpleSpanProcessor(self._exporter))
        monkeypatch.setattr(trace, "get_tracer_provider", lambda: tracers)
        monkeypatch.setattr(metrics, "get_meter_provider", lambda: meters)
        self.tracer = tracers.get_tracer("application")

    @property
    def spans(self):
        return sorted(self._exporter.get_finished_spans(), key=lambda span: span.start_time)

    def span(self, name):
        return next(span for span in self.spans if span.name == name)

    def path(self, span):
        above = [each for each in self.spans if span.parent and each.context == span.parent]
        return f"{self.path(above[0])} > {span.name}" if above else span.name

    def points(self, name):
        (scope,) = self._reader.get_metrics_data().resource_metrics[0].scope_metrics
        return next(metric for metric in scope.metrics if metric.name == name).data.data_points


@pytest.fixture
def sdk(monkeypatch):
    return Sdk(monkeypatch)


async def test_spans_nest_across_the_bridge_threads_and_delegation(sdk, bridge):
    @tool(risk="read_only")
    def threaded():
        sdk.tracer.start_span("in a thread").end()

    @tool(risk="read_only", library="asyncio")
    async def bridged():
        sdk.tracer.start_span("on asyncio").end()

    lead = ScriptedModel(call("delegate_task", subagent="helper", task="Help."), "Done.")
    helper = ScriptedModel([call("threaded"), call("bridged")], "Helped.")
    profiles = [
        Profile("lead", model=lead, subagents=["helper"]),
        Profile("helper", model=helper, tools=[threaded, bridged]),
    ]
    with sdk.tracer.start_as_current_span("app"):
        await KediRuntime(profiles, bridge=bridge).run("lead", "Go.")

    top = "app > invoke_agent lead > attempt"
    below = f"{top} > execute_tool delegate_task > invoke_agent helper > attempt"
    assert {sdk.path(span) for span in sdk.spans} >= {
        f"{top} > chat",
        f"{top} > teardown",
        f"{below} > chat",
        f"{below} > execute_tool threaded > in a thread",
        f"{below} > execute_tool bridged > on asyncio",
    }
    assert all(sdk.path(span).startswith("app") for span in sdk.spans)


@pytest.mark.parametrize("capture", [False, True])
async def test_spans_follow_the_conventions_and_hold_content_only_on_request(
    sdk, server, capture, monkeypatch
):
    @tool(risk="read_only")
    def look(where: str):
        return "secret result"

    if capture:
        monkeypatch.setenv(tracing.CAPTURE, "true")
    server.script(
        "", Status(503, retry_after=0), Call("look", where="secret place"), "secret reply"
    )
    runtime = KediRuntime([Profile("scout", tools=[look])], adapter="direct", model=CHAT)
    done = await runtime.run("scout", "secret task")

    failed, answered, _ = [span for span in sdk.spans if span.name == "chat gpt-4o-mini"]
    assert failed.attributes["error.type"] and not failed.status.is_ok
    assert answered.kind is trace.SpanKind.CLIENT
    assert dict(answered.attributes) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.conversation.id": done.run_id,
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 5,
    }
    run = sdk.span("invoke_agent scout").attributes
    assert (run["gen_ai.agent.name"], run["kedi.usage.cost_usd"]) == ("scout", done.usage.cost_usd)
    assert sdk.span("execute_tool look").attributes["gen_ai.tool.name"] == "look"
    everything = "".join(span.to_json() for span in sdk.spans)
    assert everything.count("secret") == (4 if capture else 0)
    if capture:
        assert json.loads(run["gen_ai.input.messages"])[0]["parts"][0]["content"] == "secret task"


async def test_a_failure_is_marked_without_its_text(sdk):
    with pytest.raises(SubagentFailed):
        await worker(OSError("secret"))[0].run("worker", "Go.")

    assert sdk.span("invoke_agent worker").attributes["error.type"] == "SubagentFailed"
    assert sdk.span("chat").attributes["error.type"] == "OSError"
    assert all("secret" not in span.to_json() for span in sdk.spans)


async def test_interrupts_rejections_and_cleanup_timeouts_are_measured(sdk, autojump_clock):
    park, stuck = Park(), Park(cleanup=60)
    stuck.tool.__name__ = "stuck"
    runtime, _ = worker(call("park"), call("stuck"), tools=[park.tool, stuck.tool])
    async with runtime.subagents() as agents:
        job = await agents.start("worker", "Go.")
        for _ in range(2):
            await settle()
            await job.send("Change course.", interrupt=True)
        await job.send("Again.", interrupt=True)
        with pytest.raises(CleanupTimeout):
            await job.wait()
        await job.send("Hello?")

    assert [point.count for point in sdk.points("kedi.interrupt.duration")] == [1]
    assert [point.value for point in sdk.points("kedi.cleanup.timeouts")] == [1]
    rejected = {p.attributes["kedi.reason"]: p.value for p in sdk.points("kedi.input.rejected")}
    assert rejected == {"busy": 1, "task_finished": 1}
    attempts = [span.attributes["kedi.revision"] for span in sdk.spans if span.name == "attempt"]
    assert attempts == [0, 1]
    assert [span.status.is_ok for span in sdk.spans if span.name == "teardown"] == [True, False]
    assert sdk.span("execute_tool park").attributes["kedi.status"] == "cancelled"


def test_nothing_is_traced_or_loaded_until_the_application_sets_an_sdk_up():
    done = run_program("""
        import sys, trio
        from tests.actors.tools import worker

        def traced():
            trio.run(worker("Done.")[0].run, "worker", "Go.")
            return "kedi_actors.observe.tracing" in sys.modules

        print(traced(), "opentelemetry" in sys.modules)
        from opentelemetry import metrics, trace
        print(traced())
        from opentelemetry.sdk.trace import TracerProvider
        trace.set_tracer_provider(TracerProvider())
        print(traced())
    """)
    assert (done.stdout, done.stderr) == ("False False\nFalse\nTrue\n", "")


def test_a_run_nests_under_an_asyncio_applications_span(sdk):
    async def main():
        with sdk.tracer.start_as_current_span("app"):
            await worker("Done.")[0].run("worker", "Go.")

    asyncio.run(main())
    assert sdk.path(sdk.span("chat")) == "app > invoke_agent worker > attempt > chat"


async def test_a_provider_need_not_be_hashable(sdk, monkeypatch):
    monkeypatch.setattr(TracerProvider, "__hash__", None)  # As with Logfire's, a dataclass.
    await worker("Done.")[0].run("worker", "Go.")
    assert sdk.span("invoke_agent worker").attributes["kedi.status"] == "completed"


async def test_a_broken_provider_is_logged_and_fails_no_run(monkeypatch, caplog):
    monkeypatch.setattr(trace, "get_tracer_provider", object)

    done = await KediRuntime([Profile("a")], model=ScriptedModel("Done.")).run("a", "Go.")

    assert done.output == "Done."
    assert "Telemetry failed" in caplog.text


@pytest.mark.parametrize(
    ("model", "provider"),
    [
        ("bedrock:claude", "aws.bedrock"),
        ("google-gla:gemini", "gcp.gemini"),
        ("azure:gpt", "azure.ai.openai"),
        ("groq:llama", "groq"),
    ],
)
async def test_a_provider_has_the_name_that_the_conventions_give_it(sdk, model, provider):
    class Brief(ModelAdapter):
        async def respond(self, request):
            return Reply("Done.")

    await Brief(model).invoke("Go.")
    assert (
        sdk.span(f"chat {model.partition(':')[2]}").attributes["gen_ai.provider.name"] == provider
    )
