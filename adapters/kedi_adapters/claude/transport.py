"""The SDK's transport, over a peer.

The SDK's own hands the process our whole environment, takes 5 s to stop it, and leaves its
children running.
"""

import math
from collections.abc import AsyncIterator
from typing import Any

import claude_agent_sdk
import trio

from kedi_actors.adapter import Peer


class Transport(claude_agent_sdk.Transport):
    """Whoever reads the peer's lines passes on what is for the SDK. It doesn't own the peer."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self.frames, self._frames = trio.open_memory_channel[dict[str, Any]](math.inf)

    async def write(self, data: str) -> None:
        self._peer.send(data.removesuffix("\n"))

    def read_messages(self) -> AsyncIterator[dict[str, Any]]:
        return self._frames

    def is_ready(self) -> bool:
        return True

    async def connect(self) -> None:
        pass

    async def end_input(self) -> None:
        pass

    async def close(self) -> None:
        pass
