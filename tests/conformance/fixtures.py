"""What the stories share: one adapter, a scripted server, and a few tools."""

import re
from contextlib import asynccontextmanager

import attrs
import trio

from kedi_actors import KediRuntime, Profile, tool
from tests.conformance.recorder import Recorder

TASK = "Check the nightly backups."
DELIVERED = ["admitted", "delivered"]
UNDELIVERED = ["admitted", "undelivered"]


@attrs.define
class Scenario:
    server: object
    adapter: object
    bridge: str = "auto"
    events: Recorder = attrs.Factory(Recorder)
    approval: object = None
    _profiles: dict = attrs.Factory(dict)

    def profile(self, name, *steps, **options):
        """Add a profile whose model plays these steps, and return its script."""
        instructions = f"You are the {name}."
        self._profiles[name] = Profile(name, instructions=instructions, **options)
        return self.server.script(instructions, *steps)

    @asynccontextmanager
    async def scope(self, fail_closed=True, **options):
        """An owner that may start any of the profiles as its child."""
        # The owner is never run, and not every adapter could have subagents.
        owner = Profile(
            "owner", adapter="direct", subagents=list(self._profiles), approval=self.approval
        )
        profiles = [owner, *self._profiles.values()]
        runtime = KediRuntime(profiles, adapter=self.adapter, bridge=self.bridge, **options)
        with self.events.listening():
            async with runtime.subagents(parent="owner", fail_closed=fail_closed) as agents:
                yield agents

    @asynccontextmanager
    async def running(self, name, **options):
        async with self.scope() as agents:
            yield await agents.start(name, TASK, **options)

    async def run(self, name, **output):
        async with self.running(name, **output) as job:
            return await job.wait()


class Tools:
    """`read` returns at once, and `scan` when the test lets it. `log` says what they did."""

    def __init__(self):
        self.log = []
        self.scanning, self.may_finish = trio.Event(), trio.Event()

        @tool(risk="read_only")
        def read(path: str) -> str:
            """Return the text of one file."""
            self.log.append(f"read {path}")
            return f"text of {path}"

        @tool(risk="read_only")
        async def scan() -> str:
            """Scan the repository."""
            self.log.append("scan began")
            self.scanning.set()
            try:
                await self.may_finish.wait()
            finally:
                self.log.append("scan ended")
            return "scan is clean"

        self.all = [read, scan]


def meeting():
    """A tool, `meet`, that returns only if its "left" and "right" calls run side by side."""
    arrived = {"left": trio.Event(), "right": trio.Event()}

    @tool(risk="read_only")
    async def meet(me: str, other: str) -> str:
        arrived[me].set()
        await arrived[other].wait()
        return f"{me} met {other}"

    return meet


def order(request, *texts):
    """The given texts as they occur in a request, with any repeats."""
    return re.findall("|".join(map(re.escape, texts)), request.text)
