"""The fake model's decisions and the tools, which are the same for every contender.

All timings and counts are taken in here, so no contender reports on itself.
"""

import asyncio
import itertools
import time
from dataclasses import dataclass, field
from typing import NamedTuple

import anyio

TASK, REDIRECT, ANSWER = "Check the nightly backups.", "Just the restores.", "All is well."


class Call(NamedTuple):
    id: str
    name: str
    arguments: dict


@dataclass
class Transcript:
    """What one model request holds, whichever library built it."""

    user: list[str] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)
    results: dict[str, str] = field(default_factory=dict)

    def says(self, text):
        return any(text in each for each in self.user)


class Probe:
    """`script` plays the child's model. Given a function that reads the request, which it calls
    only if it needs to, it returns an answer or a list of calls.
    """

    def __init__(self, library):
        self.script = self.answering
        self.requested_at = self.unparked_at = 0.0
        self.read_request = None
        self.parked = 0
        self.work = {}
        """What the tools that take a key do with each."""
        self.tools = [self.park, self.fetch, self.compute]
        self._ids = itertools.count()
        self._awaited = None
        if library == "trio":
            import trio

            self._forever = trio.sleep_forever
        else:
            self._forever = asyncio.Future

    def respond(self, read):
        self.requested_at = time.perf_counter()
        self.read_request = read
        return self.script(read)

    def call(self, name, /, **arguments):
        return Call(f"call_{next(self._ids)}", name, arguments)

    def answering(self, read):
        return ANSWER

    def parking(self, read):
        return [self.call("park")]

    async def park(self) -> str:
        """Wait for a review."""
        self._count(+1)
        try:
            return await self._forever()
        finally:
            self.unparked_at = time.perf_counter()
            self._count(-1)

    async def fetch(self, key: str) -> str:
        """Fetch one record."""
        return await self.work[key].run()

    def compute(self, key: str) -> str:
        """Compute one figure."""
        return self.work[key].run_in_thread()

    async def until_parked(self, count):
        if self.parked != count:
            self._awaited = count, anyio.Event()
            await self._awaited[1].wait()
        # Let bookkeeping that trails the tool, such as a checkpoint write, end off the clock.
        for _ in range(20):
            await anyio.lowlevel.checkpoint()

    def _count(self, change):
        self.parked += change
        if self._awaited and self._awaited[0] == self.parked:
            self._awaited[1].set()
            self._awaited = None
