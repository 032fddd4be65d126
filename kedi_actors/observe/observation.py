"""Attaching an observer to the runs that start within a block."""

import threading
from collections.abc import Callable
from typing import Any, TypeAlias

import trio

from kedi_actors.bridge.crossing import Signal
from kedi_actors.bridge.trio_thread import TrioThread
from kedi_actors.bridge.user_code import is_async
from kedi_actors.errors import ProfileError
from kedi_actors.observe.events import listeners
from kedi_actors.observe.feeds import AgentEventChannel, AsyncAgentEventQueue, Feed
from kedi_actors.observe.observer import Observer

Sink: TypeAlias = Callable[[Any], object] | AsyncAgentEventQueue | AgentEventChannel


class Dispatcher:
    """A Trio run on a thread, which lasts for as long as it has observers."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._observers = 0

    def add(self, observer: Observer) -> None:
        with self._lock:
            if not self._observers:
                self._thread = TrioThread("kedi-dispatcher")
            self._observers += 1
            self._thread.token.run_sync_soon(trio.lowlevel.spawn_system_task, self._host, observer)

    async def _host(self, observer: Observer) -> None:
        try:
            await observer.run()
        finally:
            with self._lock:
                self._observers -= 1
                if not self._observers:
                    self._thread.stop()


_for_feeds = Dispatcher()


def observe_agent_events(sink: Sink, *, tools: bool = False) -> "Observation":
    """Send `sink` the events of every run that starts in this block, and of its descendants.

    Use `with` anywhere, or `async with` on Trio or asyncio. Leaving the block waits up to two
    seconds for the sink to take what is left. A callback runs on a dispatcher thread. With `tools`,
    the sink also gets an `AgentToolEvent` at each end of a tool call.
    """
    if not isinstance(sink, Feed) and (not callable(sink) or is_async(sink)):
        raise ProfileError(
            f"{sink!r} can't be a sink. Pass a plain function, or to read events from async code, "
            "an AsyncAgentEventQueue or an AgentEventChannel."
        )
    return Observation(sink, tools)


class Observation:
    def __init__(self, sink: Sink, tools: bool) -> None:
        self._sink, self._tools = sink, tools
        self._observers: list[Observer] = []

    def __enter__(self) -> None:
        observer = Observer(self._sink, self._tools)
        # A callback can block its thread, so it shares its dispatcher with nobody.
        (_for_feeds if isinstance(self._sink, Feed) else Dispatcher()).add(observer)
        self._observers.append(observer)
        listeners.set((*listeners.get(), observer))

    def __exit__(self, *exception: object) -> None:
        self._leave().drain()

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *exception: object) -> None:
        drained = Signal()
        # In a thread, the bound is in real time whatever the host's clock, and holds if cancelled.
        trio.lowlevel.start_thread_soon(self._leave().drain, lambda _: drained.set())
        await drained.outwait()

    def _leave(self) -> Observer:
        observer = self._observers.pop()
        # Not `reset`, which fails if the block ends in another context, as a generator's may.
        listeners.set(tuple(other for other in listeners.get() if other is not observer))
        return observer
