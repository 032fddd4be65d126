"""The SDK makes a span of each request, and would fail it if a sampler or a processor raised."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mcp.shared import _otel
from opentelemetry import trace

from kedi_actors.log import guarded


class _GuardedTracer:
    @contextmanager
    def start_as_current_span(self, name: str, **options: Any) -> Iterator[trace.Span]:
        span = guarded(trace.get_tracer("mcp-python-sdk").start_span)(name, **options)
        span = span or trace.NonRecordingSpan(trace.get_current_span().get_span_context())
        on_error = [options.get(n, True) for n in ("record_exception", "set_status_on_exception")]
        try:
            with trace.use_span(span, False, *on_error):
                yield span
        finally:
            guarded(span.end)()


def guard_spans() -> None:
    """It has no option for a tracer."""
    _otel._tracer = _GuardedTracer()  # type: ignore[assignment]
