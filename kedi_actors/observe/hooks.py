"""Hooks: the one object that a run reports to. It tells observers and OpenTelemetry.

Its methods are called in the middle of transitions, so they never block or raise.
"""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import attrs

from kedi_actors.errors import KediError
from kedi_actors.log import guarded
from kedi_actors.observe.events import (
    AgentEvent,
    AgentInputEvent,
    AgentMessageEvent,
    AgentRunStateEvent,
    AgentToolEvent,
    InputState,
    Listener,
    Phase,
    RunState,
    ToolState,
    listeners,
)
from kedi_actors.policy.prices import ModelName
from kedi_actors.result import SubagentResult
from kedi_actors.text import head
from kedi_actors.transcript import Tokens, ToolCall, ToolResult, new_id
from kedi_actors.usage import Usage

if TYPE_CHECKING:
    from kedi_actors.observe.tracing import RunTrace

SEGMENT_BYTES = 32 * 1024

_TOOL_STATES: dict[str, ToolState] = {"completed": "completed", "failed": "failed"}


@attrs.define(eq=False)
class Hooks:
    run_id: str
    parent_run_id: str | None
    adapter: str
    subagent: str
    _sequence: int = 0
    _listeners: tuple[Listener, ...] = attrs.Factory(listeners.get)
    """Whoever was listening when the run started."""
    _trace: "RunTrace | None" = None

    def state(self, state: RunState, revision: int = 0, usage: Usage | None = None) -> None:
        if self._listeners:
            self._offer([AgentRunStateEvent(*self._header(revision), state, usage)])

    def run_started(
        self, conversation_id: str, model: ModelName | None, task: str, revision: int
    ) -> None:
        if "opentelemetry" in sys.modules:
            self._trace = self._begin_trace(conversation_id, model, task)
        self.state("started", revision)

    def run_ended(
        self, outcome: SubagentResult | KediError, status: str, revision: int, usage: Usage
    ) -> None:
        if status == "completed":
            self.state("completed", revision, usage)
        else:
            self.state("cancelled" if status == "cancelled" else "failed", revision, usage)
        if self._trace:
            self._trace.run_ended(outcome, status, revision, usage)

    def input(self, message_id: str, state: InputState, revision: int) -> None:
        if self._listeners:
            self._offer([AgentInputEvent(*self._header(revision), message_id, state)])

    def message(self, phase: Phase, content: str, revision: int) -> None:
        if self._listeners and content.strip():
            message_id, parts = new_id(), _segments(content)
            self._offer(
                [
                    AgentMessageEvent(
                        *self._header(revision), message_id, phase, part, n, len(parts)
                    )
                    for n, part in enumerate(parts)
                ]
            )

    def call_started(self, call: ToolCall, revision: int) -> None:
        self._tool_event(call, "started", revision)

    def call_entered(self, call: ToolCall) -> None:
        """From the call's own Trio task."""
        if self._trace:
            self._trace.tool_started(call)

    def call_ended(self, call: ToolCall, result: ToolResult, revision: int) -> None:
        if self._trace:
            self._trace.tool_ended(call, result)
        self._tool_event(call, _TOOL_STATES.get(result.status, "cancelled"), revision)

    def attempt_started(self, revision: int) -> None:
        """From the attempt's own Trio task."""
        if self._trace:
            self._trace.attempt_started(revision)

    def teardown_began(self, cause: str) -> None:
        if self._trace:
            self._trace.teardown_began(cause)

    def attempt_ended(self, clean: bool) -> None:
        if self._trace:
            self._trace.attempt_ended(clean)

    def interrupted(self) -> None:
        if self._trace:
            self._trace.interrupted()

    def rejected(self, reason: str) -> None:
        if self._trace:
            self._trace.rejected(reason)

    def request_started(self) -> None:
        if self._trace:
            self._trace.request_started()

    def request_ended(self, tokens: Tokens, error: str) -> None:
        if self._trace:
            self._trace.request_ended(tokens, error)

    @guarded
    def _begin_trace(
        self, conversation_id: str, model: ModelName | None, task: str
    ) -> "RunTrace | None":
        """Until the application has set OpenTelemetry up, none of it is even imported."""
        if not (_is_set_up("trace", "tracer") or _is_set_up("metrics", "meter")):
            return None
        from kedi_actors.observe.tracing import RunTrace

        return RunTrace(self.run_id, self.subagent, self.adapter, conversation_id, model, task)

    def _tool_event(self, call: ToolCall, state: ToolState, revision: int) -> None:
        event = None
        for listener in self._listeners:
            if listener.tools:
                event = event or AgentToolEvent(*self._header(revision), call.id, call.name, state)
                _offer(listener, [event])

    def _header(self, revision: int) -> tuple[str, str | None, str, str, int, int]:
        self._sequence += 1
        return (
            self.run_id,
            self.parent_run_id,
            self.adapter,
            self.subagent,
            self._sequence,
            revision,
        )

    def _offer(self, events: Sequence[AgentEvent]) -> None:
        for listener in self._listeners:
            _offer(listener, events)


@guarded
def _offer(listener: Listener, events: Sequence[AgentEvent]) -> None:
    listener.offer(events)


def _is_set_up(api: str, kind: str) -> bool:
    # The API's own providers are the ones that do nothing.
    get = getattr(sys.modules.get(f"opentelemetry.{api}"), f"get_{kind}_provider", None)
    return get is not None and not type(get()).__module__.startswith(f"opentelemetry.{api}")


def _segments(content: str) -> list[str]:
    segments, start = [], 0
    while start < len(content):
        segments.append(head(content[start : start + SEGMENT_BYTES], SEGMENT_BYTES))
        start += len(segments[-1])
    return segments
