"""A JSON-RPC client for the app server, one message to a line."""

import itertools
import json
from collections.abc import Callable

import trio

from kedi_actors.adapter import Peer
from kedi_adapters.provider import Json

ANSWER_SECONDS = 30.0


class CodexError(RuntimeError):
    """Codex crashed, hung or failed a turn."""


class Refused(CodexError):
    """Codex answered a call with an error."""


class Rpc:
    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._ids = itertools.count()
        self._waiting: dict[int, trio.MemorySendChannel[Json]] = {}
        self._closed = False

    async def read(self, receive: Callable[[Json], None]) -> None:
        """Pass on its notifications and requests, in order, until the process has gone."""
        async for line in self._peer.lines:
            try:
                message = json.loads(line)
            except ValueError:
                message = None
            if not isinstance(message, dict):
                self._peer.note(line + b"\n")
            elif "method" in message:
                receive(message)
            elif waiter := self._waiting.pop(message.get("id", -1), None):
                waiter.send_nowait(message)
        self._closed = True
        for waiter in self._waiting.values():
            waiter.close()

    def send(self, **message: object) -> None:
        self._peer.send(json.dumps(message))

    async def call(self, method: str, /, **params: object) -> Json:
        """The request is sent even if the caller has been cancelled."""
        if self._closed:
            raise self.lost()
        number = next(self._ids)
        self._waiting[number], answers = trio.open_memory_channel[Json](1)
        self.send(id=number, method=method, params=params)
        with trio.move_on_after(ANSWER_SECONDS):
            async for answer in answers:
                if error := answer.get("error"):
                    raise Refused(f"Codex refused {method}: {error.get('message')}")
                result: Json = answer["result"]
                return result
            raise self.lost()
        raise self.lost(f"didn't answer for {ANSWER_SECONDS:g} s")

    def lost(self, how: str = "stopped") -> CodexError:
        return CodexError(f"Codex {how}. {self._peer.last_words()}".strip())
