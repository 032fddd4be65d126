"""A careless runtime, which must trip every counter, or the others' zeros prove nothing.

A stop cancels without waiting, abandons threads, and drops a half-finished batch and any waiting
messages. A resume runs that batch again.
"""

import itertools
from contextlib import asynccontextmanager
from functools import partial
from types import SimpleNamespace

import trio

from benchmarks.probe import Transcript
from kedi_actors import SubagentCancelled
from kedi_actors import Transcript as Kept


class Job:
    transcript = Kept()

    def __init__(self, trials, nursery, task):
        self._trials, self._nursery = trials, nursery
        self._history, self._waiting, self._batch = Transcript([task]), [], []
        self._ids, self._answer, self.status = itertools.count(), None, "running"
        self._begin()

    def _begin(self):
        self._attempt, self._ended = trio.CancelScope(), trio.Event()
        self._nursery.start_soon(self._run, self._attempt, self._ended)

    async def _run(self, attempt, ended):
        with attempt:
            while self._answer is None:
                results = {}
                async with trio.open_nursery() as nursery:
                    for call in self._batch:
                        nursery.start_soon(self._call, call, results)
                await trio.lowlevel.checkpoint()
                self._history.results |= results
                self._history.user += self._waiting
                self._waiting, self._batch = [], []
                reply = await self._trials.respond(self._history)
                if isinstance(reply, str):
                    self._answer = reply
                else:
                    self._batch = reply
        ended.set()

    async def _call(self, call, results):
        if call.name == "fetch":
            results[call.id] = await self._trials.fetch(**call.arguments)
        else:
            compute = partial(self._trials.compute, **call.arguments)
            results[call.id] = await trio.to_thread.run_sync(compute, abandon_on_cancel=True)

    async def send(self, message, interrupt):
        if interrupt and await self.cancel():
            self._batch = []
            self._begin()
        self._waiting.append(message)
        return SimpleNamespace(status="queued", message_id=next(self._ids))

    async def cancel(self):
        self._attempt.cancel()
        self._waiting = []
        return self._answer is None

    async def resume(self, message):
        self._begin()
        return self

    async def wait(self):
        if self._answer is None and self._attempt.cancel_called:
            raise SubagentCancelled("It was cancelled.", "control")
        await self._ended.wait()
        return SimpleNamespace(output=self._answer)


@asynccontextmanager
async def careless(trials):
    @asynccontextmanager
    async def open_scope():
        async def start(profile, task):
            return Job(trials, nursery, task)

        async with trio.open_nursery() as nursery:
            yield SimpleNamespace(start=start)

    yield open_scope
