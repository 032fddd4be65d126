"""A stream: reply text on its way from the request step to readers. Trio only.

Writing only appends to one shared log, so no reader can slow a run. Each reader is a position in
it, and gets all the text that has come since its last read as one delta.
"""

import collections
import io
import weakref
from collections.abc import AsyncIterator, Callable
from typing import Self, TypeAlias

import attrs
import trio

from kedi_actors.bridge.host import Host
from kedi_actors.text import clean
from kedi_actors.transcript import new_id

MAX_CHARACTERS = 1024 * 1024
MAX_MESSAGES = 1000


@attrs.frozen
class TextDelta:
    """More text of one reply, or the news that the reply won't be finished."""

    text: str
    message_id: str
    revision: int
    abandoned: bool = False
    """If so, `text` is empty, and no more of this message follows."""


Deltas: TypeAlias = AsyncIterator[TextDelta]


@attrs.define(eq=False)
class _Message:
    revision: int
    id: str = attrs.Factory(new_id)
    text: io.StringIO = attrs.Factory(lambda: io.StringIO(newline=""))
    length: int = 0
    given: int = 0
    """How much of it some reader has been given."""
    abandoned: bool = False

    def read(self, start: int, end: int) -> str:
        self.text.seek(start)
        return self.text.read(end - start)


_Position: TypeAlias = tuple[int, int]
"""A message's number, and how much of it has been read."""


@attrs.define(eq=False)
class TextStream:
    _messages: collections.deque[_Message] = attrs.Factory(collections.deque)
    _first: int = 0
    """The number of the first of those."""
    _characters: int = 0
    _open: _Message | None = None
    _furthest: _Position = (0, 0)
    _readers: "weakref.WeakSet[TextReader]" = attrs.Factory(weakref.WeakSet)
    _news: trio.Event = attrs.Factory(trio.Event)
    _closed: bool = False

    @property
    def is_in_a_message(self) -> bool:
        return self._open is not None

    def is_writing(self, message_id: str) -> bool:
        return self._open is not None and self._open.id == message_id

    def write(self, delta: str, revision: int) -> None:
        if not delta:
            return
        if (message := self._open) is None:
            self._trim()
            self._messages.append(message := _Message(revision))
            self._open = message
        message.text.seek(message.length)
        written = message.text.write(clean(delta))
        message.length += written
        self._characters += written
        self.wake()

    def end_message(self) -> None:
        self._open = None

    def abandon_message(self) -> str:
        """Nobody gets any more of the open message. Returns what readers had been given."""
        message, self._open = self._open, None
        if message is None:
            return ""
        self._characters -= message.length - message.given
        message.length, message.abandoned = message.given, True
        self.wake()
        return message.read(0, message.given)

    def close(self) -> None:
        self._closed = True
        self.wake()

    async def _read(self, reader: "TextReader") -> tuple[TextDelta, _Position] | None:
        await trio.lowlevel.checkpoint_if_cancelled()
        while not (found := self._next(reader)) and not self._closed and reader.expects_more():
            await self._news.wait()
        if found:
            self._furthest = max(self._furthest, found[1])
        await trio.lowlevel.cancel_shielded_checkpoint()
        return found

    def _next(self, reader: "TextReader") -> tuple[TextDelta, _Position] | None:
        number, offset = reader._position
        if number < self._first:  # It fell so far behind that these were dropped.
            if offset and (last := reader._last) and not last.abandoned:
                return attrs.evolve(last, text="", abandoned=True), (self._first, 0)
            number, offset = self._first, 0
        while number - self._first < len(self._messages):
            message = self._messages[number - self._first]
            if offset < message.length:
                message.given = message.length
                delta = TextDelta(
                    message.read(offset, message.length), message.id, message.revision
                )
                whole = message is not self._open and not message.abandoned
                return delta, (number + 1, 0) if whole else (number, message.length)
            if message is self._open:
                break
            if message.abandoned and offset:
                return TextDelta("", message.id, message.revision, True), (number + 1, 0)
            number, offset = reader._position = number + 1, 0
        return None

    def _trim(self) -> None:
        positions = [self._furthest, *(r._position for r in self._readers)]
        needed = min(positions)[0]
        while self._messages and (
            self._first < needed
            or self._characters > MAX_CHARACTERS
            or len(self._messages) >= MAX_MESSAGES
        ):
            self._characters -= self._messages.popleft().length
            self._first += 1

    def wake(self) -> None:
        self._news.set()
        self._news = trio.Event()


@attrs.define(eq=False, weakref_slot=True, repr=False)
class TextReader:
    """Begins at the first text that no reader has been given. There is nothing to close."""

    _stream: TextStream
    _host: Host
    expects_more: Callable[[], bool] = lambda: True
    """Asked whenever it has read all that there is."""
    _position: _Position = attrs.field(init=False)
    _last: TextDelta | None = None

    def __attrs_post_init__(self) -> None:
        self._position = self._stream._furthest
        self._host.tell(self._stream._readers.add, self)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> TextDelta:
        if (found := await self._host.call(self._stream._read, self)) is None:
            raise StopAsyncIteration
        # Only after the last await, so a cancelled read loses nothing.
        self._last, self._position = found
        return self._last
