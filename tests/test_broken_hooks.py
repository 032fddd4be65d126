"""No hook can affect a run: a story that reaches every hook ends the same way when they raise."""

import itertools
import logging

import pytest
import trio
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import Counter, Histogram, MeterProvider
from opentelemetry.sdk.trace import Span, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import StaticSampler

from kedi_actors import SubagentError, observe_agent_events, tool
from kedi_actors.testing import call, tokens
from tests.api.profiles import agent, delegate, forever, ping, scripted
from tests.mcp.fixtures import plain, play

ENDINGS = ["Done.", "SubagentCancelled", "SubagentTimeout", "SubagentFailed", "CleanupTimeout"]


@tool(risk="read_only")
async def crash():
    raise OSError("the disk is gone")


@tool(risk="read_only")
async def linger():
    with trio.CancelScope(shield=True):
        await trio.sleep(60)


async def story():
    """Tools, a child, a redirect, refused input, and every way to end."""
    batch = [call("ping"), call("crash"), delegate("child"), tokens(5, 5)]
    lead = agent("lead", batch, forever, "Done.", tools=[ping, crash], subagents=["child"])
    runtime = scripted(
        lead,
        agent("child", "Hi."),
        agent("cancelled", forever),
        agent("late", forever, timeout=2),
        agent("failing", OSError()),
        agent("stuck", call("linger"), tools=[linger], timeout=2),
    )
    endings = []
    async with runtime.subagents() as agents:
        names = ["lead", "cancelled", "late", "failing", "stuck"]
        jobs = [await agents.start(name, "Go.") for name in names]
        await trio.sleep(1)
        await jobs[0].send("Turn.", interrupt=True)
        await jobs[1].cancel()
        await jobs[1].send("Too late.")
        for job in jobs:
            try:
                endings.append((await job.wait()).output)
            except SubagentError as error:
                endings.append(type(error).__name__)
    pong, crashed, child = (result.text for result in lead.model.requests[-1].results)
    assert (pong, "the disk is gone" in crashed, "Hi." in child) == ("pong", True, True)
    assert endings == ENDINGS
    assert runtime.statistics().tasks == ()


@pytest.fixture
def sdk(monkeypatch):
    monkeypatch.delenv("OTEL_SDK_DISABLED")
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    tracers, meters = TracerProvider(shutdown_on_exit=False), MeterProvider(shutdown_on_exit=False)
    tracers.add_span_processor(SpanProcessor())
    tracers.add_span_processor(SimpleSpanProcessor(InMemorySpanExporter()))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: tracers)
    monkeypatch.setattr(metrics, "get_meter_provider", lambda: meters)


class Saboteur:
    """Has a method raise on those of its calls, counted from 0, that `when` picks."""

    def __init__(self, patch, owner, name, when, error=RuntimeError):
        self.raised, numbers, real = 0, itertools.count(), getattr(owner, name)

        def method(*args, **kwargs):
            if when(next(numbers)):
                self.raised += 1
                raise error("The hook is broken.")
            return real(*args, **kwargs)

        patch.setattr(owner, name, method)


HOOKS = [
    (StaticSampler, "should_sample"),
    (SpanProcessor, "on_start"),
    (SpanProcessor, "on_end"),
    (InMemorySpanExporter, "export"),
    (Span, "set_status"),
    (MeterProvider, "get_meter"),
    (Counter, "add"),
    (Histogram, "record"),
]


@pytest.mark.parametrize("error", [RuntimeError, SystemExit])
@pytest.mark.parametrize(("owner", "name"), HOOKS, ids=[name for _, name in HOOKS])
async def test_telemetry_that_always_raises_is_logged(
    owner, name, error, sdk, monkeypatch, caplog, autojump_clock
):
    Saboteur(monkeypatch, owner, name, lambda number: True, error)
    await story()
    assert "The hook is broken." in caplog.text


@pytest.mark.parametrize(("owner", "name"), HOOKS[:3], ids=[name for _, name in HOOKS[:3]])
async def test_telemetry_may_raise_at_any_one_span(owner, name, sdk, autojump_clock):
    for position in itertools.count():
        with pytest.MonkeyPatch.context() as patch:
            saboteur = Saboteur(patch, owner, name, position.__eq__)
            await story()
        if not saboteur.raised:
            break
    assert position > 20


@pytest.mark.parametrize(("owner", "name"), HOOKS[:3], ids=[name for _, name in HOOKS[:3]])
async def test_telemetry_may_raise_in_the_mcp_clients_spans(owner, name, sdk, monkeypatch, caplog):
    Saboteur(monkeypatch, owner, name, lambda number: True)
    [result] = await play(plain("look"), call("look"))
    assert not result.is_error and "The hook is broken." in caplog.text


@pytest.mark.parametrize("error", [RuntimeError, SystemExit])
@pytest.mark.parametrize("hook", ["handler", "filter"])
async def test_logging_may_raise_even_as_it_reports_other_hooks(
    hook, error, sdk, monkeypatch, capsys, autojump_clock
):
    def refuse(record):
        raise error("The log is broken.")

    logger, handler = logging.getLogger("kedi_actors"), logging.Handler()
    handler.emit = refuse
    monkeypatch.setattr(logger, f"{hook}s", [handler if hook == "handler" else refuse])
    Saboteur(monkeypatch, SpanProcessor, "on_end", lambda number: True)
    async with observe_agent_events(refuse, tools=True):
        await story()
    assert "The log is broken." in capsys.readouterr().err


@pytest.mark.parametrize("error", [RuntimeError, SystemExit])
async def test_a_listener_may_raise(error, caplog, autojump_clock):
    def listener(event):
        raise error("The listener is broken.")

    async with observe_agent_events(listener, tools=True):
        await story()
    assert "The listener is broken." in caplog.text


async def test_a_log_record_names_the_place_that_made_it(caplog, autojump_clock):
    await story()
    assert caplog.records
    assert not {record.module for record in caplog.records} & {"log", "__init__"}
