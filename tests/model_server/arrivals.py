"""A list that threads append to and that Trio or asyncio tasks wait on."""

import asyncio
import threading
from functools import partial

import sniffio
import trio


class Arrivals:
    def __init__(self):
        self.values = []
        self._lock = threading.Lock()
        self._waiters = {}

    def append(self, value):
        # Waking under the lock keeps each waiter, and so its loop, alive until it is told.
        with self._lock:
            self.values.append(value)
            for wake, count in self._waiters.items():
                if count == len(self.values):
                    wake()

    async def nth(self, n):
        """Wait for the nth value, counting from 1."""
        if n < 1:
            raise ValueError(f"Requests are counted from 1, so there is no request {n}.")
        if sniffio.current_async_library() == "trio":
            arrived = trio.Event()
            wake = partial(trio.lowlevel.current_trio_token().run_sync_soon, arrived.set)
        else:
            arrived = asyncio.Event()
            wake = partial(asyncio.get_running_loop().call_soon_threadsafe, arrived.set)
        with self._lock:
            self._waiters[wake] = n
            if len(self.values) >= n:
                arrived.set()
        try:
            await arrived.wait()
        finally:
            with self._lock:
                del self._waiters[wake]
        return self.values[n - 1]
