"""One host's process. It prints its totals as lines of JSON, and winds up when its input ends."""

import faulthandler
import itertools
import json
import os
import re
import select
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from functools import partial

import anyio
import psutil

from benchmarks import environment
from benchmarks.probe import ANSWER
from benchmarks.stops import control, subjects
from benchmarks.stops.trial import Trial
from kedi_actors.observe.events import listeners

SUBJECTS = {
    "direct": (subjects.direct, subjects.turns, 16),
    "claude": (partial(subjects.binary, "claude"), subjects.sleep, 2),
    "codex": (partial(subjects.binary, "codex"), subjects.sleep, 2),
    "control": (control.careless, subjects.turns, 16),
}
"""For each, what opens it, how its trials pause, and how many of them run at once."""
TRIAL_SECONDS, STUCK_SECONDS, REPORT_SECONDS = 120, 300, 2
FAILURES_KEPT = 50
_SEED = re.compile(r"Trial (\d+)\.")


class Trials:
    """Holds only the trials that are live, so that memory stays flat."""

    def __init__(self, subject):
        self._open, self._pause, self._at_once = SUBJECTS[subject]
        self.counts, self.faults, self.failures = Counter(), Counter(), {}
        self.wanted = 0
        self._live, self._lock = {}, threading.Lock()

    async def play(self, seeds, stops):
        self.wanted = stops
        async with self._open(self) as open_scope, anyio.create_task_group() as group:
            for _ in range(self._at_once):
                group.start_soon(self._play_in_turn, open_scope, seeds)

    async def _play_in_turn(self, open_scope, seeds):
        while self.counts["stops"] + sum(len(t.plan) for t in self._live.values()) < self.wanted:
            trial = Trial(next(seeds), self._pause, self.fault)
            self._live[trial.seed] = trial
            # Where events are emitted, since an observer hears of them later, on another thread.
            listeners.set((trial,))
            try:
                with anyio.fail_after(TRIAL_SECONDS):
                    async with open_scope() as scope:
                        await trial.play(scope)
            except Exception:
                self.fault(trial.seed, "errors", traceback.format_exc()[-3000:])
                self.counts["stops"] += not trial.counts["stops"]  # Or a broken subject never ends.
            del self._live[trial.seed]
            started = sum(work.started for work in trial.work.values())
            self.counts.update(trial.counts, trials=1, tools=started)
            for work in trial.work.values():
                work.close()

    def fault(self, seed, name, detail):
        with self._lock:
            self.faults[name] += 1
            if len(self.failures) < FAILURES_KEPT:
                self.failures.setdefault(seed, f"{name}: {detail}")

    def totals(self):
        with self._lock:
            return {
                "counts": dict(self.counts),
                "faults": dict(self.faults),
                "failures": dict(self.failures),
            }

    def of(self, request):
        return self._live.get(_seed_in(request))

    async def respond(self, request):
        if (trial := self.of(request)) is None:
            self.fault(_seed_in(request), "still_running", "a request after its scope had ended")
            return ANSWER
        if units := trial.receive(request):
            # By the clock, since the model may be on a loop whose turns are far shorter.
            await anyio.sleep(units * subjects.REQUEST_SECONDS)
        return trial.reply(request)

    async def fetch(self, key: str) -> str:
        """Fetch one record."""
        return await work.run() if (work := self._work(key)) else ""

    def compute(self, key: str) -> str:
        """Compute one figure."""
        return work.run_in_thread() if (work := self._work(key)) else ""

    def _work(self, key):
        seed = int(key.partition("_")[0])
        if trial := self._live.get(seed):
            return trial.work[key]
        return self.fault(seed, "still_running", f"call_{key} began after its scope had ended")


def _seed_in(request):
    return int(_SEED.search(request.user[0])[1])


async def _serve(subject, seeds, stops, output):
    trials, process, began = Trials(subject), psutil.Process(), time.process_time()

    def report():
        faulthandler.dump_traceback_later(STUCK_SECONDS, exit=True)
        times = os.times()
        usage = {
            "cpu_seconds": round(time.process_time() - began, 2),
            "children_cpu_seconds": round(times.children_user + times.children_system, 2),
            "memory_mib": round(process.memory_info().rss / 2**20, 1),
        }
        print(json.dumps(trials.totals() | usage), file=output, flush=True)

    async def keep_reporting():
        while True:
            await anyio.sleep(REPORT_SECONDS)
            if select.select([sys.stdin], [], [], 0)[0]:
                trials.wanted = 0
            report()

    async with anyio.create_task_group() as group:
        group.start_soon(keep_reporting)
        await trials.play(seeds, stops)
        group.cancel_scope.cancel()
    report()


def main(subject, host, first, step, stops):
    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a library prints must stay out of the totals.
    with tempfile.TemporaryDirectory() as home:
        environment.scrub(home)
        environment.quieten()
        tempfile.tempdir = home
        seeds = itertools.count(int(first), int(step))
        anyio.run(_serve, subject, seeds, int(stops), output, backend=host)


if __name__ == "__main__":
    main(*sys.argv[1:])
