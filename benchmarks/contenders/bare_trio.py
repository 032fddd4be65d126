"""The floor: one Trio task for a child, a cancel scope for an attempt, and a nursery for tools.

It cancels, joins and respawns, with no mailbox, transcript, budget or deadline. So it shows what
nurseries alone leave undone under fire: an interrupt drops the results of a half-finished batch.
"""

import inspect
from contextlib import asynccontextmanager
from functools import partial

import trio

from benchmarks.contender import Contender, Unsupported
from benchmarks.probe import Transcript


class Job:
    def __init__(self, task):
        self.transcript = Transcript([task])
        self.attempt = trio.CancelScope()
        self.messages = []
        self.answer = None
        self.done = trio.Event()


class BareTrio(Contender):
    library = "trio"

    def __init__(self):
        super().__init__()
        self._tools = {fn.__name__: self.as_async(fn) for fn in self.probe.tools}

    def as_async(self, fn):
        if inspect.iscoroutinefunction(fn):
            return fn
        return lambda **arguments: trio.to_thread.run_sync(partial(fn, **arguments))

    @asynccontextmanager
    async def scope(self):
        jobs = []
        async with trio.open_nursery() as nursery:
            yield nursery, jobs
            # One by one, which is cheaper than gathering every child's `Cancelled` in one group.
            for job in jobs:
                job.attempt.cancel()

    async def start(self, scope, task):
        nursery, jobs = scope
        jobs.append(job := Job(task))
        nursery.start_soon(self._supervise, job)
        return job

    async def interrupt(self, job, message):
        job.messages.append(message)
        job.attempt.cancel()

    async def cancel(self, job):
        job.attempt.cancel()
        await job.done.wait()

    async def wait(self, job):
        await job.done.wait()
        return job.answer

    async def delegate(self, task):
        raise Unsupported("it has no agents")

    async def _supervise(self, job):
        while True:
            with job.attempt:
                await self._attempt(job)
            if not job.messages:
                return job.done.set()
            job.transcript.user.append(job.messages.pop())
            job.attempt = trio.CancelScope()

    async def _attempt(self, job):
        transcript = job.transcript
        while not isinstance(reply := self.probe.respond(lambda: transcript), str):
            transcript.calls += [call.id for call in reply]
            results = {}
            async with trio.open_nursery() as nursery:
                for call in reply:
                    nursery.start_soon(self._call, call, results)
            transcript.results |= results
        job.answer = reply

    async def _call(self, call, results):
        results[call.id] = await self._tools[call.name](**call.arguments)
