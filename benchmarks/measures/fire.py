"""Correctness under fire: stop a child at a random moment, over and over."""

import random
import re
from collections import Counter
from time import perf_counter

import anyio

from benchmarks.contender import Unsupported
from benchmarks.measures.trial import KINDS, NESTED_KINDS, Trial
from benchmarks.probe import ANSWER, REDIRECT


async def fire(contender, trials, seed, nested=False):
    """The totals. A contender that can't interrupt is only cancelled, and lacks three counts."""
    probe, plans, played = contender.probe, random.Random(seed), []

    def script(read):
        # By its own text, so that a request from a run that should have ended finds its trial.
        request = read()
        number = re.search(r"Trial (\d+)\.", " ".join(request.user))
        assert number, f"The task is missing from {request}."
        return played[int(number[1])].respond(request, probe.requested_at)

    probe.script = script
    for number in range(trials):
        played.append(trial := Trial(probe, number, plans, NESTED_KINDS if nested else KINDS))
        await _play(contender, trial)

    # Counting last of all also catches a tool that starts only after its run has been stopped.
    await anyio.sleep(0.05)
    totals = Counter(trials=trials)
    for trial in played:
        totals.update(trial.counts())
    probe.work.clear()
    return dict(totals)


async def _play(contender, trial):
    async with contender.scope() as scope:
        job = await contender.start(scope, trial.task)
        await trial.moment()
        if trial.interrupts and await _interrupt(contender, job):
            answer = await contender.wait(job)
            assert ANSWER in answer, answer
        else:
            await contender.cancel(job)
        trial.stopped_at = perf_counter()
        trial.is_quiet()
    with anyio.move_on_after(1):
        while not trial.is_quiet():  # noqa: ASYNC110  (Threads end too, and they set no event.)
            await anyio.sleep(0.001)


async def _interrupt(contender, job):
    try:
        await contender.interrupt(job, REDIRECT)
    except Unsupported:
        return False
    return True
