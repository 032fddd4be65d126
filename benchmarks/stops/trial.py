"""One conversation that is stopped up to four times, and the checks on what became of it.

Its model asks for batches of tools until the last stop. Its driver waits for a random number of
events, such as the start of a request or the end of a tool, pauses briefly, and then stops it. The
model and the tools may run on other threads.
"""

import asyncio
import itertools
import random
import threading
from collections import Counter
from contextlib import suppress
from functools import partial

import sniffio
import trio

from benchmarks.probe import ANSWER
from benchmarks.stops.work import NESTED, PLAIN, Work
from kedi_actors import AgentInputEvent, SubagentCancelled

FAULTS = ("still_running", "overlapping", "lost", "unanswered", "repeated", "lost_messages")
NESTED_SHARE = 0.02


class Cue:
    """Wakes the driver after so many ticks, which come from any thread."""

    def __init__(self):
        self._left, self._wake, self._lock = 0, None, threading.Lock()
        if sniffio.current_async_library() == "trio":
            self._event, self._soon = trio.Event, trio.lowlevel.current_trio_token().run_sync_soon
        else:
            self._event, self._soon = asyncio.Event, asyncio.get_running_loop().call_soon_threadsafe

    async def wait(self, ticks):
        if ticks:
            event = self._event()
            with self._lock:
                self._left, self._wake = ticks, partial(self._soon, event.set)
            await event.wait()

    def tick(self):
        with self._lock:
            self._left -= 1
            if self._left == 0:
                self._wake()


class Trial:
    tools = False
    """As a listener, it wants no events about tools."""

    def __init__(self, seed, pause, fault):
        self.seed, self.pause, self.cue, self.counts = seed, pause, Cue(), Counter()
        self.work = {}
        self._fault = partial(fault, seed)
        self._driver, self._model = random.Random(2 * seed), random.Random(2 * seed + 1)
        self._is_nested = self._driver.random() < NESTED_SHARE
        self.plan = self._driver.choices(
            ["redirect", "resume"], [2, 1], k=self._driver.randint(1, 4)
        )
        if self._driver.random() < 1 / 3:
            self.plan[-1] = "cancel"
        self.is_stopped = self._may_answer = False
        self._phase = "starting"
        self._batch, self._last_request = [], None
        self._numbers = itertools.count()
        self._accepted, self._undelivered = {}, set()

    # The driver.

    async def play(self, scope):
        job, chance = await scope.start("child", f"Trial {self.seed}."), self._driver
        for place, kind in enumerate(self.plan, 1):
            is_last = place == len(self.plan)
            await self.cue.wait(chance.randint(0, 7))
            if is_last and chance.random() < 0.1:  # The stop is to race with the answer.
                self._may_answer = True
                await self.pause(chance.randint(0, 30))
            if chance.random() < 0.3:
                await self._send(job, interrupt=False)
            await self.pause(chance.randint(0, 2))
            phase = "tools" if any(work.is_running() for work in self._batch) else self._phase
            self._phase, self._may_answer = "starting", is_last
            if not await (self._send(job, True) if kind == "redirect" else self._cancel(job)):
                self.counts["too_late_or_busy"] += 1
                continue
            self.counts.update(["stops", kind, f"in_{phase}"] + ["nested"] * self._is_nested)
            if kind == "cancel":
                return self._check_kept(job.transcript)
            if kind == "resume":
                self.is_stopped = False
                job = await job.resume(self._message() if chance.random() < 0.5 else None)
        answer = (await job.wait()).output
        assert ANSWER in answer, answer
        self._stopped()
        return self._check_messages(self._last_request.says)

    def _message(self):
        return f"Message {next(self._numbers)}."

    async def _send(self, job, interrupt):
        receipt = await job.send(text := self._message(), interrupt=interrupt)
        if receipt.status == "rejected":
            assert receipt.reason == "busy" or self._may_answer, receipt
            return False
        self._accepted[receipt.message_id] = text
        return True

    async def _cancel(self, job):
        if not await job.cancel():
            assert self._may_answer, job.status
            return False
        self._stopped()
        with suppress(SubagentCancelled):
            await job.wait()
            raise AssertionError("A cancelled run gave a result.")
        return True

    def _stopped(self):
        self.is_stopped = True
        for work in self.work.values():
            if work.is_running():
                self._fault("still_running", work.call.id)

    def _check_kept(self, transcript):
        """After a last cancel no request follows, so the transcript must have everything."""
        results = {result.call_id: result.text for result in transcript.results}
        self._check_results(results)
        self._check_messages(lambda text: any(text in _text(entry) for entry in transcript))

    def _check_messages(self, has):
        self.counts.update(messages=len(self._accepted), undelivered=len(self._undelivered))
        for id, text in self._accepted.items():
            if id not in self._undelivered and not has(text):
                self._fault("lost_messages", text)

    def offer(self, events):
        match events[0]:
            case AgentInputEvent(state="undelivered", message_id=id) if id in self._accepted:
                self._undelivered.add(id)

    # The model.

    def receive(self, request):
        """Check a request, and return how long the model is to take over it."""
        self._phase, self._last_request = "request", request
        if self.is_stopped:
            self._fault("still_running", "a request")
        for work in self.work.values():
            if work.is_running():
                self._fault("overlapping", work.call.id)
            if (work.started or work.call.id in request.calls) and (
                work.call.id not in request.results
            ):
                self._fault("unanswered", work.call.id)
        self._check_results(request.results)
        self._batch = []
        self.cue.tick()
        return self._model.randint(0, 3)

    def reply(self, request):
        if request is not self._last_request:  # It was abandoned, so nobody reads this.
            return ANSWER
        self._phase = "between"
        self.cue.tick()
        if self._may_answer:
            return ANSWER
        kinds = self._model.choices(
            NESTED if self._is_nested else PLAIN, k=self._model.randint(1, 3)
        )
        keys = [f"{self.seed}_{next(self._numbers)}" for _ in kinds]
        self._batch = batch = [
            Work(self, key, kind, self._model.randint(0, 8))
            for key, kind in zip(keys, kinds, strict=True)
        ]
        self.work = self.work | dict(zip(keys, batch, strict=True))  # Other threads are reading it.
        return [work.call for work in batch]

    def _check_results(self, results):
        for work in self.work.values():
            if work.finished and work.result not in results.get(work.call.id, ""):
                self._fault("lost", work.call.id)

    # The tools.

    def began(self, work):
        if work.started:
            self._fault("repeated", work.call.id)
        self.check_not_stopped(work)
        self.cue.tick()

    def check_not_stopped(self, work):
        if self.is_stopped:
            self._fault("still_running", f"{work.call.id} began after its run had ended")
        elif work not in self._batch:
            self._fault("overlapping", f"{work.call.id} began after a later request")


def _text(entry):
    return getattr(entry, "text", "")
