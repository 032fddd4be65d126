"""The model server, which has a process of its own. It prints its port, and ends with its input.

It keeps no conversation. It counts the whole results in a request's bytes and asks for the next
record, so a client that drops or cuts one is asked for a record again, which fails the measure.
Only a conversation's last request is parsed, and checked as the provider would check it.
"""

import asyncio
import json
import re
import sys
from functools import cache
from types import SimpleNamespace
from unittest import mock

from benchmarks.steps import script
from tests.model_server import chat, messages, responses
from tests.model_server.history import check_common
from tests.model_server.request import Request
from tests.model_server.steps import Call, Reply

_PROTOCOLS = {each.PATH.encode(): each for each in (chat, responses, messages)}
_RECORD = json.dumps(script.RECORD)[1:-1].encode()
_LENGTH = re.compile(rb"(?i)\r\ncontent-length: *(\d+)")
_STREAM = re.compile(rb'"stream": ?true')


class Connection(asyncio.Protocol):
    def __init__(self, held):
        self._held, self._buffer = held, bytearray()

    def connection_made(self, transport):
        self._transport = transport

    def connection_lost(self, error):
        self._held.pop(self._transport, None)

    def data_received(self, data):
        self._buffer += data
        if (start := self._buffer.find(b"\r\n\r\n") + 4) < 4:
            return
        head = bytes(self._buffer[:start])
        if len(self._buffer) < start + int(_LENGTH.search(head)[1]):
            return
        body, self._buffer = bytes(self._buffer[start:]), bytearray()
        try:
            agents, response = respond(head.split()[1].partition(b"?")[0], body)
        except Exception as error:
            problem = json.dumps({"error": {"message": repr(error)}})
            agents, response = 1, _whole("400 Bad Request", problem)
        # Nobody is answered until every agent has a request in flight.
        self._held[self._transport] = response
        if len(self._held) >= agents:
            for transport, response in self._held.items():
                transport.write(response)
            self._held.clear()


def respond(path, body):
    """Return how many agents there are, and the response to this one."""
    protocol = _PROTOCOLS[path]
    steps, agents = map(int, script.TASK.search(body).groups())
    done = body.count(_RECORD)
    if done >= steps:
        _check(protocol, json.loads(body), steps)
    return agents, _response(protocol, bool(_STREAM.search(body)), done, steps)


def _check(protocol, body, steps):
    request = Request(
        protocol=protocol.NAME, body=body, size=0, headers={}, model="", **protocol.read(body)
    )
    check_common(request)
    protocol.check(request)
    numbers = range(1, steps + 1)
    remarks = [item.text for item in request.items if item.kind == "assistant"]
    assert script.INSTRUCTIONS in request.system and "fetch" in request.tools, "no setup"
    assert remarks == [script.REMARK] * steps, "a remark is missing"
    assert [json.loads(call.text)["number"] for call in request.calls] == [*numbers], "wrong calls"
    assert [each.text for each in request.results] == [*map(script.result, numbers)], "bad results"


@cache
def _response(protocol, stream, done, steps):
    call = Call.raw("fetch", json.dumps({"number": done + 1}), f"call_{done + 1}")
    reply = Reply(script.REMARK, call) if done < steps else Reply(script.answer(steps))
    request = SimpleNamespace(
        model=script.MODELS[protocol.NAME].partition(":")[2],
        body={"stream_options": {"include_usage": True}},
    )
    arguments = reply, request, lambda prefix: f"{prefix}_{done + 1}"
    if not stream:
        return _whole("200 OK", json.dumps(protocol.plain(*arguments)))
    with mock.patch.object(protocol, "halves", re.compile(r"\s*\S+").findall):
        events = [*protocol.stream(*arguments), ""]
    return (
        "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
        + "".join(f"{len(event):x}\r\n{event}\r\n" for event in events)
    ).encode()


def _whole(status, text):
    headers = f"Content-Type: application/json\r\nContent-Length: {len(text)}"
    return f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n{text}".encode()


async def main():
    held, loop = {}, asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(held), "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main())
