"""What a measure may ask of a contender."""

import asyncio
from contextlib import asynccontextmanager, nullcontext

from benchmarks.probe import Probe


class Unsupported(Exception):
    """The library has no way to do this. The message says why, and goes into the report."""


class Contender:
    """Builds its agents once. The child has `probe.tools`, and its model asks `probe.respond`."""

    library = "asyncio"

    def __init__(self):
        self.probe = Probe(self.library)

    def open(self):
        """An async context manager for whatever lasts as long as the process."""
        return nullcontext()

    def scope(self):
        """An async context manager for up to 100 children. Leaving it cancels and joins them."""
        raise NotImplementedError

    async def start(self, scope, task):
        """Start a child, and return whatever the next three need to find it."""
        raise NotImplementedError

    async def interrupt(self, job, message):
        """Stop the child's work, and go on in the same conversation with `message`."""
        raise NotImplementedError

    async def cancel(self, job):
        """Stop the child, and wait until the library says that it has stopped."""
        raise NotImplementedError

    async def wait(self, job):
        """Return the child's answer."""
        raise NotImplementedError

    async def delegate(self, task):
        """Run a parent whose model hands `task` to the child, and then repeats what it's told."""
        raise NotImplementedError


class OnTasks(Contender):
    """For a library whose runs are coroutines: each job has a `task`, and `stop()` to end it."""

    @asynccontextmanager
    async def scope(self):
        jobs = []
        try:
            yield jobs
        finally:
            await self.cancel(*jobs)

    async def cancel(self, *jobs):
        if live := [job for job in jobs if not job.task.done()]:
            for job in live:
                job.stop()
            await asyncio.wait([job.task for job in live])
        for job in jobs:
            if not job.task.cancelled():
                job.task.result()  # A run that failed must fail the measure.

    async def wait(self, job):
        return await job.task
