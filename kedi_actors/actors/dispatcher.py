"""A dispatcher: a Trio run on a thread, which lasts for as long as it has observers."""

import threading

import trio

from kedi_actors.actors.observer import Observer
from kedi_actors.bridge.trio_thread import TrioThread


class Dispatcher:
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
