"""Carrying the current span to a worker. Without one, OpenTelemetry isn't even imported."""

import sys
from typing import TypeAlias

Carrier: TypeAlias = dict[str, str]


def carry() -> Carrier:
    carrier: Carrier = {}
    current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if current_span and current_span().get_span_context().is_valid:
        from opentelemetry import propagate

        propagate.inject(carrier)
    return carrier


def adopt(carrier: Carrier) -> None:
    """Make the owner's span current for the rest of this Trio task."""
    if carrier:
        from opentelemetry import context, propagate

        context.attach(propagate.extract(carrier))


def flush() -> None:
    """A worker is killed rather than left to exit, so its SDK gets no other chance to export."""
    if sdk := sys.modules.get("opentelemetry.sdk.trace"):
        from opentelemetry import trace

        if isinstance(provider := trace.get_tracer_provider(), sdk.TracerProvider):
            provider.force_flush()
