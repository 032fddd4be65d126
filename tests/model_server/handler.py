"""One client connection: HTTP in, a protocol's answer out."""

import json
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit

from . import chat, messages, responses
from .steps import OVERLOADED, Status, Text
from .wire import halves

_PROTOCOLS = {protocol.PATH: protocol for protocol in (chat, responses, messages)}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, model_server, *args):
        self._model_server = model_server
        super().__init__(*args)

    def handle(self):
        with suppress(ConnectionError):  # Hanging up is how a client cancels.
            super().handle()

    def log_message(self, format, *args):
        pass

    def do_POST(self):
        size = int(self.headers.get("Content-Length", 0))
        raw = self.rfile.read(size)
        if len(raw) < size:
            raise ConnectionAbortedError("The client hung up in the middle of its request.")
        protocol = _PROTOCOLS.get(urlsplit(self.path).path)
        if protocol is None:
            self._send_status(messages, Status(404, message=f"Nothing is served at {self.path}."))
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        request, answer = self._model_server.answer(protocol, raw, headers, self.connection)
        new_id = self._model_server.new_id
        if isinstance(answer, Status):
            self._send_status(protocol, answer)
        elif request.body.get("stream"):
            self._send_stream(list(protocol.stream(answer, request, new_id)), answer, request)
        elif answer.ending == "error" and protocol is not responses:  # As gateways do.
            self._send(200, json.dumps(protocol.error(OVERLOADED)))
        else:
            whole = json.dumps(protocol.plain(answer, request, new_id))
            self._send(200, whole, breaks_off=answer.ending == "nothing")

    def _send_status(self, protocol, status):
        headers = {"Retry-After": status.retry_after, **status.headers}
        self._send(status.code, json.dumps(protocol.error(status)), **headers)

    def _send_stream(self, events, reply, request):
        cut = len(events)
        if reply.stalls:
            first = next(json.dumps(halves(p.text)[0]) for p in reply.parts if isinstance(p, Text))
            cut = next(n for n, event in enumerate(events, 1) if first in event)
        self._begin(200, "text/event-stream", len("".join(events).encode()), {})
        self.wfile.write("".join(events[:cut]).encode())
        if reply.stalls:
            self._model_server.park(reply.stalls, request, self.connection)
            self.wfile.write("".join(events[cut:]).encode())

    def _send(self, code, text, breaks_off=False, **headers):
        payload = text.encode()
        self._begin(code, "application/json", len(payload), headers)
        self.wfile.write(payload[: len(payload) // 2] if breaks_off else payload)
        self.close_connection |= breaks_off

    def _begin(self, code, content_type, length, headers):
        self.send_response(code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(length))
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
