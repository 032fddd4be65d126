"""An observer: the actor between the runs that emit events and one sink that consumes them.

Runs only append to its mailbox, from whichever thread they are on. It lives on a dispatcher
thread, where its nursery holds the delivery to its sink, so nothing a sink does can reach a run.
"""

import threading
from collections.abc import Callable, Sequence

import trio

from kedi_actors.bridge.crossing import Signal
from kedi_actors.log import logger
from kedi_actors.observe.events import AgentEvent
from kedi_actors.observe.feeds import Feed
from kedi_actors.observe.mailbox import EventMailbox

FAILURES_IN_A_ROW = 3
DRAIN_SECONDS = 2
GATHER_SECONDS = 0.01


class Observer:
    def __init__(self, sink: Feed | Callable[[AgentEvent], object], tools: bool) -> None:
        self._sink, self.tools = sink, tools
        self._lock = threading.Lock()
        self._mailbox = EventMailbox()
        self._idle: Signal | None = None
        self._closed = self._detached = self._warned = self._gathering = False
        self._failures = 0
        self._ended = threading.Event()
        if isinstance(sink, Feed):
            sink._attach(self._wake)

    # From any thread.

    def offer(self, events: Sequence[AgentEvent]) -> None:
        with self._lock:
            if self._closed:
                return
            mailbox = self._mailbox
            mailbox.put(events)
            if self._gathering and not mailbox.pressing:
                return
        if mailbox.too_long:
            self._detach("it fell too far behind")
        elif mailbox.dropped and not self._warned:
            self._warned = True
            logger.warning("The observer %r can't keep up, so commentary is dropped.", self._sink)
        self._wake()

    def drain(self) -> None:
        """Take no more events, and block for a bounded time until the sink has had the rest."""
        self._closed = True
        self._wake()
        if not self._detached and not self._ended.wait(DRAIN_SECONDS):
            self._detach(f"it didn't drain within {DRAIN_SECONDS:g} s")

    def _wake(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, None
        if idle:
            idle.set()

    def _detach(self, why: str) -> None:
        if self._detached:
            return
        # First, as its block no longer waits for it afterwards, and the process may then end.
        logger.warning("The observer %r was detached, because %s.", self._sink, why)
        with self._lock:
            self._closed = self._detached = True
            self._mailbox = EventMailbox()

    # On the dispatcher.

    async def run(self) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._deliver)
        finally:
            if isinstance(self._sink, Feed):
                self._sink._release(self._wake, cut_off=self._detached)
            self._ended.set()

    async def _deliver(self) -> None:
        while events := await self._next_batch():
            if isinstance(self._sink, Feed):
                self._sink._put(events)
            else:
                self._call_back(self._sink, events)

    async def _next_batch(self) -> list[AgentEvent]:
        await trio.lowlevel.checkpoint()
        # Waking this thread costs a run more than all else in an event. So after each batch,
        # events gather for a moment without waking it.
        if self._gathering:
            with trio.move_on_after(GATHER_SECONDS):
                await self._until(lambda: self._mailbox.pressing and self._has_room())
        self._gathering = False
        await self._until(lambda: bool(self._mailbox) and self._has_room())
        with self._lock:
            mailbox, self._mailbox, self._gathering = self._mailbox, EventMailbox(), True
        return mailbox.events()

    async def _until(self, ready: Callable[[], bool]) -> None:
        while True:
            with self._lock:
                if self._closed or ready():
                    return
                idle = self._idle = Signal()
            await idle.wait()

    def _has_room(self) -> bool:
        return not isinstance(self._sink, Feed) or self._sink._has_room()

    def _call_back(
        self, callback: Callable[[AgentEvent], object], events: list[AgentEvent]
    ) -> None:
        for event in events:
            if self._detached:
                return
            try:
                callback(event)
            except BaseException:  # Even SystemExit, which here would only end the dispatcher.
                logger.exception("The observer %r raised.", callback)
                self._failures += 1
                if self._failures == FAILURES_IN_A_ROW:
                    self._detach(f"it raised {FAILURES_IN_A_ROW} times in a row")
            else:
                self._failures = 0
