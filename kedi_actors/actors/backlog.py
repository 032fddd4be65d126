"""An observer's mailbox: two lanes of events, read back in the order that they came.

Commentary has the limits of any mailbox, and its oldest whole messages make way for new ones. The
other lane drops nothing, so it can only say when it's too long.
"""

import collections
import heapq
from collections.abc import Sequence

import attrs

from kedi_actors import text
from kedi_actors.actors.mailbox import MAX_BYTES, MAX_MESSAGES
from kedi_actors.events import AgentEvent, AgentMessageEvent

MAX_CONTROL_EVENTS = 65_536
MAX_CONTROL_BYTES = 64 * 1024 * 1024


@attrs.define
class _Lane:
    entries: collections.deque[tuple[int, int, Sequence[AgentEvent]]] = attrs.Factory(
        collections.deque
    )
    """The place in line, size and segments of each message."""
    size: int = 0


@attrs.define
class Backlog:
    dropped: int = 0
    _places: int = 0
    _commentary: _Lane = attrs.Factory(_Lane)
    _control: _Lane = attrs.Factory(_Lane)

    def __bool__(self) -> bool:
        return bool(self._places)

    @property
    def too_long(self) -> bool:
        lane = self._control
        return len(lane.entries) > MAX_CONTROL_EVENTS or lane.size > MAX_CONTROL_BYTES

    def put(self, events: Sequence[AgentEvent]) -> None:
        """Add one event, or all the segments of one message."""
        segments = [event for event in events if isinstance(event, AgentMessageEvent)]
        size = sum(text.size(segment.content) for segment in segments)
        droppable = bool(segments) and segments[0].phase == "commentary"
        if droppable and size > MAX_BYTES:
            self.dropped += 1
            return
        lane = self._commentary if droppable else self._control
        self._places += 1
        lane.entries.append((self._places, size, events))
        lane.size += size
        while droppable and (len(lane.entries) > MAX_MESSAGES or lane.size > MAX_BYTES):
            lane.size -= lane.entries.popleft()[1]
            self.dropped += 1

    def events(self) -> list[AgentEvent]:
        entries = heapq.merge(self._commentary.entries, self._control.entries)
        return [event for _, _, events in entries for event in events]
