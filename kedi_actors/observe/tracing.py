"""One run's spans and metrics, named by OpenTelemetry's GenAI conventions where they have a name.

    invoke_agent ── attempt ──┬─ chat
                              ├─ execute_tool ── invoke_agent ── ...
                              └─ teardown

An attempt's and a tool's span are made current in their own Trio task. Threads and asyncio jobs
copy that context, so whatever they trace nests without any help from here.
"""

import os
import time
from collections.abc import Mapping
from typing import Any

from opentelemetry import context, metrics, trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from kedi_actors import text
from kedi_actors.errors import CleanupTimeout, KediError, SubagentCancelled
from kedi_actors.log import guarded
from kedi_actors.policy.prices import ModelName
from kedi_actors.result import SubagentResult
from kedi_actors.transcript import Tokens, ToolCall, ToolResult
from kedi_actors.usage import Usage

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
CONTENT_BYTES = 32 * 1024
_TOKENS = [
    f"gen_ai.usage.{kind}_tokens"
    for kind in ("input", "output", "cache_read.input", "cache_creation.input")
]

_PROVIDERS = {
    **dict.fromkeys(("azure", "azure_openai"), "azure.ai.openai"),
    **dict.fromkeys(("bedrock", "bedrock-mantle", "bedrock_converse"), "aws.bedrock"),
    **dict.fromkeys(("gemini", "google", "google-gla", "google_genai"), "gcp.gemini"),
    **dict.fromkeys(("google-cloud", "google_vertexai", "vertex_ai"), "gcp.vertex_ai"),
    **dict.fromkeys(("mistral", "mistralai"), "mistral_ai"),
    "xai": "x_ai",
}
"""The SDKs' names for providers that OpenTelemetry's conventions call something else."""


class _Instruments:
    def __init__(self, tracers: trace.TracerProvider, meters: metrics.MeterProvider) -> None:
        self.tracers, self.meters = tracers, meters
        self.tracer, meter = tracers.get_tracer("kedi_actors"), meters.get_meter("kedi_actors")
        self.interrupt_latency = meter.create_histogram(
            "kedi.interrupt.duration",
            "s",
            "From an accepted interrupt to its replacement's first request.",
            explicit_bucket_boundaries_advisory=[0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5, 10],
        )
        self.cleanup_timeouts = meter.create_counter(
            "kedi.cleanup.timeouts", "{run}", "Runs that failed because their work wouldn't stop."
        )
        self.rejected_input = meter.create_counter(
            "kedi.input.rejected", "{message}", "Messages that a task refused."
        )


_latest: _Instruments | None = None


def _instruments() -> _Instruments:
    # By identity, as a provider may not be hashable. Logfire's isn't.
    global _latest
    tracers, meters = trace.get_tracer_provider(), metrics.get_meter_provider()
    if not (_latest and _latest.tracers is tracers and _latest.meters is meters):
        _latest = _Instruments(tracers, meters)
    return _latest


class RunTrace:
    """Used only from Trio. Whatever an attempt leaves open is ended with it."""

    def __init__(
        self,
        run_id: str,
        subagent: str,
        adapter: str,
        conversation_id: str,
        name: ModelName | None,
        task: str,
    ) -> None:
        self._otel, self._conversation_id = _instruments(), conversation_id
        self._labels = {"gen_ai.agent.name": subagent, "kedi.adapter": adapter}
        self._model = {"gen_ai.request.model": name.model} if name else {}
        if name and name.provider:
            self._model["gen_ai.provider.name"] = _PROVIDERS.get(name.provider, name.provider)
        self._capture = os.environ.get(CAPTURE, "").lower() in (
            "true",
            "span_only",
            "span_and_event",
        )
        self._attempt: Span | None = None
        self._teardown: Span | None = None
        self._request: Span | None = None
        self._tools: dict[str, Span] = {}
        self._interrupted_at: float | None = None
        self._run = self._otel.tracer.start_span(
            f"invoke_agent {subagent}",
            attributes={
                "gen_ai.operation.name": "invoke_agent",
                "gen_ai.conversation.id": conversation_id,
                "kedi.run.id": run_id,
                **self._labels,
                **self._model,
            },
        )
        self._content(self._run, "gen_ai.input.messages", _messages("user", task))

    @guarded
    def run_ended(
        self, outcome: SubagentResult | KediError, status: str, revision: int, usage: Usage
    ) -> None:
        span = self._run
        span.set_attributes({"kedi.status": status, "kedi.revision": revision})
        if usage.cost_usd is not None:
            span.set_attribute("kedi.usage.cost_usd", usage.cost_usd)
        if isinstance(outcome, CleanupTimeout):
            self._otel.cleanup_timeouts.add(1, self._labels)
        if isinstance(outcome, SubagentResult):
            result = outcome.final_result
            answer = outcome.task_summary if result is None else text.json_line(result)
            reply = _messages("assistant", answer, finish_reason="stop")
            self._content(span, "gen_ai.output.messages", reply)
        elif not isinstance(outcome, SubagentCancelled):
            self._failed(span, type(outcome).__name__, str(outcome))
        span.end()

    @guarded
    def attempt_started(self, revision: int) -> None:
        self._attempt = self._child(self._run, "attempt", {"kedi.revision": revision})
        context.attach(trace.set_span_in_context(self._attempt))

    @guarded
    def teardown_began(self, cause: str) -> None:
        self._teardown = self._child(self._attempt, "teardown", {"kedi.teardown.cause": cause})

    @guarded
    def attempt_ended(self, clean: bool) -> None:
        attempt, teardown = self._attempt, self._teardown
        self._attempt = self._teardown = None
        if teardown and not clean:
            self._failed(teardown, "CleanupTimeout", "")
        for span in filter(None, (teardown, attempt)):
            span.end()

    @guarded
    def interrupted(self) -> None:
        self._interrupted_at = self._interrupted_at or time.perf_counter()

    @guarded
    def rejected(self, reason: str) -> None:
        self._otel.rejected_input.add(1, self._labels | {"kedi.reason": reason})

    @guarded
    def request_started(self) -> None:
        if self._interrupted_at:
            self._otel.interrupt_latency.record(
                time.perf_counter() - self._interrupted_at, self._labels
            )
            self._interrupted_at = None
        name = f"chat {self._model.get('gen_ai.request.model', '')}".strip()
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.conversation.id": self._conversation_id,
            **self._model,
        }
        self._request = self._child(self._attempt, name, attributes, SpanKind.CLIENT)

    @guarded
    def request_ended(self, tokens: Tokens, error: str) -> None:
        span, self._request = self._request, None
        if span:
            counts = tokens.input, tokens.output, tokens.cache_read, tokens.cache_write
            span.set_attributes({key: n for key, n in zip(_TOKENS, counts, strict=True) if n})
            if error:
                self._failed(span, error, "")
            span.end()

    @guarded
    def tool_started(self, request: ToolCall) -> None:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": request.name,
            "gen_ai.tool.call.id": request.id,
            "gen_ai.tool.type": "function",
        }
        span = self._child(self._attempt, f"execute_tool {request.name}", attributes)
        self._tools[request.id] = span
        if self._capture:
            written = text.shorten(request.arguments_json, CONTENT_BYTES)
            span.set_attribute("gen_ai.tool.call.arguments", written)
        context.attach(trace.set_span_in_context(span))

    @guarded
    def tool_ended(self, request: ToolCall, result: ToolResult) -> None:
        if span := self._tools.pop(request.id, None):
            if result.status == "failed":
                self._failed(span, "tool_error", result.text)
            elif result.is_error:
                span.set_attribute("kedi.status", "cancelled")
            elif self._capture:
                span.set_attribute(
                    "gen_ai.tool.call.result", text.shorten(result.text, CONTENT_BYTES)
                )
            span.end()

    def _child(
        self,
        parent: Span | None,
        name: str,
        attributes: Mapping[str, Any],
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> Span:
        above = trace.set_span_in_context(parent or self._run)
        return self._otel.tracer.start_span(name, above, kind, attributes)

    def _content(self, span: Span, key: str, value: object) -> None:
        if self._capture:
            span.set_attribute(key, text.json_line(value))

    def _failed(self, span: Span, kind: str, message: str) -> None:
        span.set_attribute("error.type", kind)
        # An error may quote a prompt or a result.
        span.set_status(StatusCode.ERROR, text.shorten(message, 1024) if self._capture else None)


def _messages(role: str, content: str, **fields: str) -> list[dict[str, Any]]:
    part = {"type": "text", "content": text.shorten(content, CONTENT_BYTES)}
    return [{"role": role, "parts": [part], **fields}]
