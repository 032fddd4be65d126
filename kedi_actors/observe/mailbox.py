"""An observer's mailbox: two lanes of events, read back in the order that they came.

Commentary has the limits of any mailbox, and its oldest whole messages make way for new ones. The
other lane drops nothing, so it can only say when it's too long.
"""

import collections
from collections.abc import Sequence
from typing import TypeAlias

import attrs

from kedi_actors import text
from kedi_actors.observe.events import AgentEvent, AgentMessageEvent
from kedi_actors.policy.limits import MAX_MAILBOX_BYTES, MAX_MESSAGES

MAX_CONTROL_EVENTS = 65_536
MAX_CONTROL_BYTES = 64 * 1024 * 1024


_Entry: TypeAlias = tuple[int, int, Sequence[AgentEvent]]
"""The place in line, size and segments of one message."""


@attrs.define
class EventMailbox:
    pressing: bool = False
    """Whether it's on the way to one of its limits. Only then can the next two be true."""
    dropped: bool = False
    too_long: bool = False
    _places: int = 0
    _commentary: collections.deque[_Entry] = attrs.Factory(collections.deque)
    _commentary_size: int = 0
    _control: list[_Entry] = attrs.Factory(list)
    _control_size: int = 0

    def __bool__(self) -> bool:
        return bool(self._commentary or self._control)

    def put(self, events: Sequence[AgentEvent]) -> None:
        """Add one event, or all the segments of one message."""
        self._places += 1
        size = 0
        if isinstance(events[0], AgentMessageEvent):
            size = sum(text.size(e.content) for e in events if isinstance(e, AgentMessageEvent))
            if events[0].phase == "commentary":
                self._comment(size, events)
                return
        self._control.append((self._places, size, events))
        self._control_size += size
        if len(self._control) > MAX_CONTROL_EVENTS or self._control_size > MAX_CONTROL_BYTES:
            self.pressing = self.too_long = True

    def _comment(self, size: int, events: Sequence[AgentEvent]) -> None:
        lane = self._commentary
        if size > MAX_MAILBOX_BYTES:
            self.pressing = self.dropped = True
            return
        lane.append((self._places, size, events))
        self._commentary_size += size
        self.pressing |= (
            len(lane) > MAX_MESSAGES // 8 or self._commentary_size > MAX_MAILBOX_BYTES // 8
        )
        while len(lane) > MAX_MESSAGES or self._commentary_size > MAX_MAILBOX_BYTES:
            self._commentary_size -= lane.popleft()[1]
            self.dropped = True

    def events(self) -> list[AgentEvent]:
        entries = sorted([*self._control, *self._commentary])
        return [event for _, _, events in entries for event in events]
