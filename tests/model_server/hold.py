"""The step that keeps a request in flight for as long as a test needs."""

import selectors
import socket
import threading

from .arrivals import Arrivals


class Hold:
    """Keep each request that gets here open until `release()`, then answer it with `then`.

    If the server stops first, the connection is dropped without an answer.
    """

    def __init__(self, then="Released."):
        self.then = then
        self._reached = Arrivals()
        self._abandoned = Arrivals()
        self._lock = threading.Lock()
        self._released = False
        self._bells = set()

    def release(self):
        """Let every request through, now and later. Safe from any thread."""
        with self._lock:
            self._released = True
            for bell in self._bells:
                bell.close()

    async def reached(self, n=1):
        """Wait until n requests have got here, and return the nth."""
        return await self._reached.nth(n)

    async def abandoned(self, n=1):
        """Wait until the clients of n held requests have hung up, and return the nth request."""
        return await self._abandoned.nth(n)

    def park(self, request, connection, stopping):
        """Block the connection's thread until release. Raise `ConnectionError` if it closes."""
        # Closing `bell` makes `ear` readable, so one select hears a release or a hang-up.
        bell, ear = socket.socketpair()
        with bell, ear, selectors.DefaultSelector() as selector:
            selector.register(ear, selectors.EVENT_READ)
            selector.register(connection, selectors.EVENT_READ)
            with self._lock:
                self._bells.add(bell)
                if self._released:
                    bell.close()
            self._reached.append(request)
            readable = [key.fileobj for key, _ in selector.select()]
            with self._lock:
                self._bells.remove(bell)
        # Clients don't pipeline requests, so a readable connection is a closed one.
        if connection in readable:
            if not stopping.is_set():
                self._abandoned.append(request)
            raise ConnectionAbortedError("The connection closed while its request was held.")
