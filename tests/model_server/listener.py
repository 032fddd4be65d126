"""The standard library's threading HTTP server, made to stop at once and leave nothing behind."""

import socket
import threading
from contextlib import suppress
from http.server import ThreadingHTTPServer
from socketserver import TCPServer


class Listener(ThreadingHTTPServer):
    request_queue_size = 1024  # With the default of 5, a burst of clients stalls for a second.

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.stopping = threading.Event()
        self._threads_by_connection = {}
        self._acceptor = threading.Thread(target=self._accept, name="model-server", daemon=True)
        self._acceptor.start()

    def server_bind(self):
        TCPServer.server_bind(self)  # `HTTPServer` would also look up the host's name.

    def _accept(self):
        # `serve_forever` would notice a stop only at its next poll.
        while not self.stopping.is_set():
            self.handle_request()

    def process_request(self, request, client_address):
        thread = threading.Thread(
            target=self.process_request_thread,
            args=(request, client_address),
            name="model-server-connection",
            daemon=True,
        )
        self._threads_by_connection[request] = thread
        thread.start()

    def stop(self):
        self.stopping.set()
        with socket.create_connection(self.server_address):  # Wakes the acceptor.
            self._acceptor.join()
        self.server_close()
        for connection in self._threads_by_connection:
            with suppress(OSError):  # Its thread may have closed it already.
                connection.shutdown(socket.SHUT_RDWR)
        for thread in self._threads_by_connection.values():
            thread.join(timeout=5)
            if thread.is_alive():
                raise RuntimeError("A callable step outlived the server. To wait, use a Hold.")
