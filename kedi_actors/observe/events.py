"""What a run tells its observers."""

import contextvars
from collections.abc import Sequence
from typing import Literal, Protocol, TypeAlias

import attrs

from kedi_actors.usage import Usage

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
