"""Feeds: the sinks that an application reads from its own event loop.

The dispatcher fills a feed without waiting for that loop, which may be blocked in the very `with`
block that is being drained. It only stops filling while the reader is a whole window behind.
"""

import asyncio
import collections
import threading
from collections.abc import Callable, Sequence

import trio

from kedi_actors.bridge.crossing import Signal, post_to_loop
from kedi_actors.errors import ProfileError, ScopeClosed
from kedi_actors.observe.events import AgentEvent

WINDOW = 256


class Feed:
    """Its underscored methods are for observers, on any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._arrived: collections.deque[AgentEvent] = collections.deque()
        self._unread = 0
        self._writers: list[Callable[[], None]] = []
        self._ended = self._cut_off = False

    def _attach(self, on_room: Callable[[], None]) -> None:
        with self._lock:
            self._writers.append(on_room)
            self._ended = self._cut_off = False

    def _release(self, on_room: Callable[[], None], *, cut_off: bool) -> None:
        with self._lock:
            self._writers.remove(on_room)
            self._ended, self._cut_off = not self._writers, cut_off
        self._wake_readers()

    def _has_room(self) -> bool:
        return self._unread < WINDOW

    def _put(self, events: Sequence[AgentEvent]) -> None:
        with self._lock:
            self._arrived.extend(events)
            self._unread += len(events)
        self._wake_readers()

    def _count_read(self) -> None:
        with self._lock:
            self._unread -= 1
            writers = list(self._writers) if self._unread == WINDOW - 1 else []
        for on_room in writers:
            on_room()

    def _check_not_cut_off(self) -> None:
        if self._cut_off:
            raise ScopeClosed(
                "This reader fell too far behind and was detached, so no more events will come. "
                "Read them as they arrive."
            )

    def _wake_readers(self) -> None:
        raise NotImplementedError


class AgentEventChannel(Feed, trio.abc.ReceiveChannel[AgentEvent]):
    """A sink to read with `async for`, which ends after the observation has and all is read."""

    def __init__(self) -> None:
        super().__init__()
        self._readers: list[Signal] = []
        self._closed = False

    async def receive(self) -> AgentEvent:
        """Return the next event, or raise `trio.EndOfChannel`. Cancelling it loses nothing."""
        import anyio.lowlevel

        await anyio.lowlevel.checkpoint()
        while True:
            with self._lock:
                if self._closed:
                    raise trio.ClosedResourceError
                if self._arrived:
                    event = self._arrived.popleft()
                    break
                self._check_not_cut_off()
                if self._ended:
                    raise trio.EndOfChannel
                self._readers.append(news := Signal())
            try:
                await news.wait()
            finally:
                with self._lock:
                    self._readers.remove(news)
        self._count_read()
        return event

    async def aclose(self) -> None:
        """Stop reading. Further events are discarded."""
        import anyio.lowlevel

        self._closed = True
        self._arrived.clear()
        self._wake_readers()
        await anyio.lowlevel.checkpoint()

    def _has_room(self) -> bool:
        return self._closed or super()._has_room()

    def _put(self, events: Sequence[AgentEvent]) -> None:
        if not self._closed:
            super()._put(events)

    def _wake_readers(self) -> None:
        for news in list(self._readers):
            news.set()


class AsyncAgentEventQueue(Feed):
    """A sink that forwards events to `queue`. Build it on the loop that reads it, or pass that."""

    def __init__(self, *, loop: asyncio.AbstractEventLoop | None = None) -> None:
        super().__init__()
        try:
            self._loop = loop or asyncio.get_running_loop()
        except RuntimeError:
            raise ProfileError(
                "AsyncAgentEventQueue needs an asyncio loop. Build it inside the loop that reads "
                "it, or pass loop=. Under Trio, use AgentEventChannel."
            ) from None
        self._queue = _Queue(self)

    @property
    def queue(self) -> asyncio.Queue[AgentEvent]:
        return self._queue

    def _wake_readers(self) -> None:
        post_to_loop(self._loop, self._queue.fill)


class _Queue(asyncio.Queue[AgentEvent]):
    """Takes in what has arrived whenever it's asked, so it's complete as soon as `with` ends."""

    def __init__(self, feed: Feed) -> None:
        super().__init__()
        self._feed, self._news = feed, asyncio.Event()

    def fill(self) -> None:
        while self._feed._arrived:
            self.put_nowait(self._feed._arrived.popleft())
        self._news.set()

    def qsize(self) -> int:
        return super().qsize() + len(self._feed._arrived)

    def empty(self) -> bool:
        return not self.qsize()

    def get_nowait(self) -> AgentEvent:
        self.fill()
        event = super().get_nowait()
        self._feed._count_read()
        return event

    async def get(self) -> AgentEvent:
        while self.empty():
            self._feed._check_not_cut_off()
            self._news.clear()
            await self._news.wait()
        return self.get_nowait()

    def put_nowait(self, item: AgentEvent) -> None:
        super().put_nowait(item)
        self._news.set()
