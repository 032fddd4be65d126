"""The order in which samples are taken."""

import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

ROUND_SECONDS, COUNT_SECONDS = 120, 900
"""The time that a contender has for one round of timings, and for one record of counts."""
SIDE_BY_SIDE = 3


@dataclass
class Outcome:
    """One contender's part in one measure. Once it has a reason to stop, it has no samples."""

    samples: list = field(default_factory=list)
    unsupported: str | None = None
    failed: str | None = None


class Schedule:
    def __init__(self, measures, processes, options):
        self._measures, self._processes, self._options = measures, processes, options
        self._began = time.monotonic()
        self._outcomes = {
            measure.name: {name: Outcome() for name in measure.contenders if name in processes}
            for measure in measures
        }

    def run(self):
        """Return the outcomes by measure and contender."""
        if self._options.quick:  # Its timings mean nothing, so nobody needs to take turns.
            self._side_by_side(self._measures, fresh=False)
        else:
            timed = [measure for measure in self._measures if measure.unit]
            while timed:
                self._in_turns(timed.pop(0))
                for name, process in self._processes.items():
                    if not any(name in measure.contenders for measure in timed):
                        process.close()
            self._side_by_side([each for each in self._measures if not each.unit], fresh=True)
        return self._outcomes

    def _in_turns(self, measure):
        if not (names := list(self._outcomes[measure.name])):
            return
        self._say(measure.name)
        for name in names:
            self._take(measure, name, warm_up=True)
        order = random.Random(self._options.seed)
        for _ in range(self._options.rounds or measure.rounds):
            for name in order.sample(names, len(names)):
                self._take(measure, name)

    def _side_by_side(self, measures, fresh):
        def take_all(name):
            for measure in measures:
                if name in self._outcomes[measure.name]:
                    if fresh:  # Memory that earlier measures have freed could hide a leak.
                        self._processes[name].close()
                        self._say(f"{measure.name}: {name}")
                    self._take(measure, name)
            self._processes[name].close()

        with ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
            try:
                list(pool.map(take_all, self._processes))
            except KeyboardInterrupt:
                for process in self._processes.values():
                    process.abort()
                raise

    def _take(self, measure, name, warm_up=False):
        outcome, options = self._outcomes[measure.name][name], self._options
        if outcome.unsupported or outcome.failed:
            return
        samples = measure.samples if warm_up else measure.more_samples.get(name, measure.samples)
        arguments = measure.arguments_for(name, small=options.quick or warm_up)
        arguments |= {key: value for key in arguments if (value := getattr(options, key, None))}
        answer = self._processes[name].ask(
            measure=measure.name,
            count=1 if options.quick else samples,
            arguments=arguments,
            timeout=ROUND_SECONDS if measure.unit or options.quick else COUNT_SECONDS,
        )
        if "samples" not in answer:
            self._outcomes[measure.name][name] = Outcome(**answer)
        elif not warm_up:
            outcome.samples += answer["samples"]

    def _say(self, text):
        sys.stderr.write(f"{time.monotonic() - self._began:4.0f} s  {text}\n")
