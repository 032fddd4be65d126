"""Whether the application has set up OpenTelemetry. Until it has, none of it is even imported."""

import sys
from typing import TYPE_CHECKING

from kedi_actors.log import guarded

if TYPE_CHECKING:
    from kedi_actors.actors.task import Task
    from kedi_actors.actors.tracing import RunTrace


@guarded
def trace_for(task: "Task", prompt: str) -> "RunTrace | None":
    if not (
        _is_set_up("trace", "get_tracer_provider") or _is_set_up("metrics", "get_meter_provider")
    ):
        return None
    from kedi_actors.actors.tracing import RunTrace

    trace = RunTrace(task)
    trace.run_started(prompt)
    return trace


def _is_set_up(api: str, getter: str) -> bool:
    # The API's own providers are the ones that do nothing.
    get = getattr(sys.modules.get(f"opentelemetry.{api}"), getter, None)
    return get is not None and not type(get()).__module__.startswith(f"opentelemetry.{api}")
