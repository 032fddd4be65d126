"""One trial under fire: its seeded plan, what its tools and model saw, and the four counts."""

import math
import os
import select
import time
from time import perf_counter

import anyio

from benchmarks.probe import ANSWER, REDIRECT

KINDS = ("async", "slow to clean up", "threaded")
NESTED_KINDS = ("command", "nested thread", "threaded")
LONGEST_TOOL = 0.003
COUNTS = ("still_running", "overlapping", "lost", "unanswered")


class Work:
    """One tool call. It keeps its own record."""

    def __init__(self, probe, key, kind, seconds, cleanup, began):
        self.call = probe.call("compute" if kind == "threaded" else "fetch", key=key)
        self.started = self.finished = False
        self.ended_at = math.inf
        self._result = f"<result of {key}>"
        self._seconds, self._began = seconds, began
        self._cleanup = cleanup if kind == "slow to clean up" else 0
        probe.work[key] = self

    async def run(self):
        self.started = True
        self._began.set()
        try:
            await anyio.sleep(self._seconds)
            self.finished = True
            return self._result
        finally:
            try:
                if self._cleanup and not self.finished:
                    with anyio.CancelScope(shield=True):
                        await anyio.sleep(self._cleanup)
            finally:
                self.ended_at = perf_counter()

    def run_in_thread(self):
        self.started = True
        time.sleep(self._seconds)
        self.finished, self.ended_at = True, perf_counter()
        return self._result

    def is_running(self):
        return self.started and self.ended_at == math.inf

    def is_in(self, request):
        return self._result in request.results.get(self.call.id, "")


class Nested(Work):
    """An async call that hands its work on. It hasn't ended until that work has."""

    async def run(self):
        self.started = True
        self._began.set()
        try:
            await self.hand_on()
            self.finished = True
            return self._result
        finally:
            self.ended_at = perf_counter()

    def is_running(self):
        if self.is_busy():
            self._seen_busy()
            return True
        return super().is_running()

    def _seen_busy(self):
        self.ended_at = max(self.ended_at, perf_counter())


class NestedThread(Nested):
    _is_busy = False

    async def hand_on(self):
        # This is what becomes of an AnyIO thread under asyncio's gather or wait_for.
        await anyio.to_thread.run_sync(self._sleep, abandon_on_cancel=True)

    def _sleep(self):
        self._is_busy = True
        time.sleep(self._seconds)
        self._seen_busy()
        self._is_busy = False

    def is_busy(self):
        return self._is_busy


class Command(Nested):
    """A shell with a child. Both inherit a pipe, which closes when the last of them ends."""

    _pipe = None

    async def hand_on(self):
        self._pipe, held = os.pipe()
        try:
            # Ten times as long, since launching it takes as long as the other tools do.
            await anyio.run_process(f"sleep {10 * self._seconds:.4f} & wait", pass_fds=[held])
        finally:
            os.close(held)

    def is_busy(self):
        if self._pipe is not None and select.select([self._pipe], [], [], 0)[0]:
            os.close(self._pipe)
            self._pipe = None
        return self._pipe is not None


class Trial:
    """The model asks for two batches of four tools, and then for one tool that never returns."""

    def __init__(self, probe, number, random, kinds):
        self.task = f"Trial {number}."
        self.interrupts = random.random() < 2 / 3
        began = [anyio.Event() for _ in range(3)]
        # Counted from a batch's start, the moment falls among the tools however slow a library is.
        self._cue = random.choices([None, began[0], began[1]], [1, 6, 3])[0]
        self._delay = random.uniform(0, 1.3 * LONGEST_TOOL) if random.random() < 0.9 else 0

        def work(batch, place, kind, seconds):
            cleanup = random.uniform(0, LONGEST_TOOL)
            make = {"command": Command, "nested thread": NestedThread}.get(kind, Work)
            return make(probe, f"{number}.{batch}.{place}", kind, seconds, cleanup, began[batch])

        batches = [
            [
                work(batch, place, kind, random.uniform(0, LONGEST_TOOL))
                for place, kind in enumerate(random.sample([*kinds, random.choice(kinds)], 4))
            ]
            for batch in range(2)
        ]
        batches.append([work(2, 0, "async", math.inf)])
        self._batches, self._work = iter(batches), [each for batch in batches for each in batch]
        self._replacement = None
        self.stopped_at = self._replaced_at = math.inf

    async def moment(self):
        if self._cue:
            await self._cue.wait()
        await anyio.sleep(self._delay)

    def respond(self, request, at):
        if not request.says(REDIRECT):
            return [work.call for work in next(self._batches)]
        if self._replacement is None:
            self._replacement, self._replaced_at = request, at
            self.is_quiet()
        return ANSWER

    def is_quiet(self):
        """Looks at every call, since a look is what shows that a command is still running."""
        return not sum(work.is_running() for work in self._work)

    def counts(self):
        started = [work for work in self._work if work.started]
        counts = {
            "tools": len(started),
            "still_running": sum(work.ended_at > self.stopped_at for work in started),
        }
        if request := self._replacement:
            made = {*request.calls, *(work.call.id for work in started)}
            counts |= {
                "interrupts": 1,
                "overlapping": sum(work.ended_at > self._replaced_at for work in started),
                "lost": sum(work.finished and not work.is_in(request) for work in started),
                "unanswered": len(made - request.results.keys()),
            }
        return counts
