"""What a run tells its observers."""

import contextvars
import itertools
import secrets
from collections.abc import Sequence
from typing import Literal, Protocol, TypeAlias

import attrs

from kedi_actors.text import head
from kedi_actors.usage import Usage

SEGMENT_BYTES = 32 * 1024

RunState: TypeAlias = Literal["started", "completed", "failed", "cancelled"]
InputState: TypeAlias = Literal["admitted", "delivered", "undelivered"]
ToolState: TypeAlias = Literal["started", "completed", "failed", "cancelled"]
Phase: TypeAlias = Literal["commentary", "final"]


@attrs.frozen
class AgentEvent:
    """The fields of every event. `sequence` rises within one run and means nothing across runs."""

    run_id: str
    parent_run_id: str | None
    adapter: str
    subagent: str
    sequence: int
    revision: int


@attrs.frozen
class AgentRunStateEvent(AgentEvent):
    """A run started or ended. Each run has one of each, however often it is redirected."""

    state: RunState
    usage: Usage | None = None
    """On the terminal event, what the run and its descendants used."""


@attrs.frozen
class AgentMessageEvent(AgentEvent):
    """A complete assistant message, or one segment of a message that is over 32 KiB."""

    message_id: str
    phase: Phase
    content: str
    segment_index: int
    segment_count: int


@attrs.frozen
class AgentInputEvent(AgentEvent):
    """Input for this run was admitted, and later either delivered or not."""

    message_id: str
    state: InputState


@attrs.frozen
class AgentToolEvent(AgentEvent):
    """A tool call started or ended. Only observers that ask for these get them."""

    call_id: str
    tool_name: str
    state: ToolState


class Listener(Protocol):
    tools: bool
    """Whether it wants tool events."""

    def offer(self, events: Sequence[AgentEvent]) -> None:
        """Take one event, or all segments of one message. Never blocks or raises."""


listeners: contextvars.ContextVar[tuple[Listener, ...]] = contextvars.ContextVar(
    "kedi_listeners", default=()
)

_id_prefix = secrets.token_hex(3)
_id_counter = itertools.count(1)


def new_message_id() -> str:
    return f"msg_{_id_prefix}{next(_id_counter):x}"


@attrs.define
class Emitter:
    """Numbers one run's events and offers them to whoever was listening when it started."""

    run_id: str
    parent_run_id: str | None
    adapter: str
    subagent: str
    revision: int = 0
    _sequence: int = 0
    _listeners: tuple[Listener, ...] = attrs.Factory(listeners.get)

    def run(self, state: RunState, usage: Usage | None = None) -> None:
        if self._listeners:
            self._offer([AgentRunStateEvent(*self._header(self.revision), state, usage)])

    def input(self, message_id: str, state: InputState) -> None:
        if self._listeners:
            self._offer([AgentInputEvent(*self._header(self.revision), message_id, state)])

    def tool(self, call_id: str, tool_name: str, state: ToolState, revision: int) -> None:
        event = None
        for listener in self._listeners:
            if listener.tools:
                event = event or AgentToolEvent(*self._header(revision), call_id, tool_name, state)
                listener.offer([event])

    def message(self, phase: Phase, content: str) -> None:
        if not self._listeners or not content.strip():
            return
        message_id, parts = new_message_id(), _segments(content)
        self._offer(
            [
                AgentMessageEvent(
                    *self._header(self.revision), message_id, phase, part, index, len(parts)
                )
                for index, part in enumerate(parts)
            ]
        )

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
            listener.offer(events)


def _segments(content: str) -> list[str]:
    segments, start = [], 0
    while start < len(content):
        segments.append(head(content[start : start + SEGMENT_BYTES], SEGMENT_BYTES))
        start += len(segments[-1])
    return segments
