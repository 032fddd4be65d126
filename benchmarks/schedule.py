"""The order in which samples are taken."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

ROUND_TIMEOUT = 120


@dataclass
class Outcome:
    """One contender's part in one measure. Once it has a reason to stop, it has no samples."""

    samples: list = field(default_factory=list)
    unsupported: str | None = None
    failed: str | None = None


def run(measures, processes, options):
    """Return the outcomes by measure and contender."""
    outcomes = {m.name: {n: Outcome() for n in m.contenders if n in processes} for m in measures}

    def take(measure, name, keep=True):
        outcome = outcomes[measure.name][name]
        if outcome.unsupported or outcome.failed:
            return
        small = options.quick or not keep
        answer = processes[name].ask(
            measure=measure.name,
            count=min(measure.samples, 2) if options.quick else measure.samples,
            arguments=measure.arguments | (measure.quick if small else {}),
            timeout=ROUND_TIMEOUT,
        )
        if "samples" not in answer:
            outcomes[measure.name][name] = Outcome(**answer)
        elif keep:
            outcome.samples += answer["samples"]

    def take_all(name):
        for measure in measures:
            if name in outcomes[measure.name]:
                take(measure, name)

    if options.quick:  # Its timings mean nothing, so the contenders needn't take turns.
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(take_all, processes))
        return outcomes

    shuffled = random.Random(options.seed).sample
    for measure in measures:
        print(f"{measure.name}...", file=sys.stderr)
        names = list(outcomes[measure.name])
        for name in names:
            take(measure, name, keep=False)
        for _ in range(options.rounds or measure.rounds):
            for name in shuffled(names, len(names)):
                take(measure, name)
    return outcomes
