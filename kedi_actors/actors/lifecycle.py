"""The life cycle of a task, as one table.

A task supervises one attempt at a time. It leaves WORKING in one of two ways, and both tear that
attempt down: an interrupt, after which a replacement takes over, or an ending (a result, an error,
a cancel or the deadline), after which the outcome is published. The first ending wins, and an
ending beats a redirect that is under way. Nothing leaves a teardown but its verdict: JOINED if
everything has stopped, LEFTOVERS if not.

An event that has no entry is refused, and that is what `busy` and `task_finished` mean.
"""

import enum
from typing import Literal, TypeAlias

Status: TypeAlias = Literal["pending", "running", "completed", "failed", "cancelled", "timed_out"]


class State(enum.IntEnum):
    WORKING = enum.auto()
    REDIRECTING = enum.auto()
    ENDING = enum.auto()
    ENDED = enum.auto()


class Event(enum.IntEnum):
    INTERRUPT = enum.auto()
    END = enum.auto()
    JOINED = enum.auto()
    LEFTOVERS = enum.auto()


TRANSITIONS: dict[State, dict[Event, State]] = {
    State.WORKING: {
        Event.INTERRUPT: State.REDIRECTING,
        Event.END: State.ENDING,
    },
    State.REDIRECTING: {
        Event.END: State.ENDING,
        Event.JOINED: State.WORKING,
        Event.LEFTOVERS: State.ENDED,
    },
    State.ENDING: {
        Event.JOINED: State.ENDED,
        Event.LEFTOVERS: State.ENDED,
    },
    State.ENDED: {},
}


class Tie(enum.Enum):
    """What a child's life is tied to, which says whether it can outlast its parent's attempt."""

    CALL = enum.auto()
    """A tool call that waits for it and tidies up after it. It never can."""
    ATTEMPT = enum.auto()
    """A model that waits for it. It can if a redirect keeps children."""
    BACKGROUND = enum.auto()
    """Nothing that waits. It also outlasts the end of a session's turn."""
