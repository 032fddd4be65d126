"""The Ray actor: a letterbox in front of a Trio run. Ray calls it from several threads."""

import math
import os
import queue
from contextlib import suppress

import psutil
import trio

from kedi_actors.bridge.crossing import post
from kedi_actors.bridge.trio_thread import TrioThread
from kedi_adapters.ray import session, tracing
from kedi_adapters.ray.messages import Brief, Done
from kedi_adapters.ray.packing import pack, unpack


class KediWorker:
    def __init__(self) -> None:
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def open(self, brief: Brief) -> None:
        self._inbox, unread = trio.open_memory_channel[object](math.inf)
        self._thread = thread = TrioThread("kedi-worker", self._close)

        async def serve() -> None:
            await session.serve(brief, unread, self._send)
            thread.stop()

        post(thread.token, trio.lowlevel.spawn_system_task, serve)

    def post(self, batch: list[bytes]) -> None:
        if batch:
            post(self._thread.token, self._deliver, [unpack(message) for message in batch])

    def fetch(self) -> list[bytes]:
        """Wait until there is something to say, and return all of it."""
        first = self._outbox.get()
        return [first, *(self._outbox.get() for _ in range(self._outbox.qsize()))]

    def kill_strays(self) -> None:
        """Kill descendants in process groups of their own, as a harness's are. Ray misses them."""
        for process in psutil.Process().children(recursive=True):
            with suppress(OSError, psutil.Error):  # It has just exited.
                if os.getpgid(process.pid) != os.getpgrp():
                    process.kill()

    def _deliver(self, messages: list[object]) -> None:
        for message in messages:
            self._inbox.send_nowait(message)

    def _send(self, message: object) -> None:
        self._outbox.put(pack(message))

    def _close(self) -> None:
        try:
            tracing.flush()
        finally:
            self._send(Done("Its event loop has ended. Ray's logs may say why."))
