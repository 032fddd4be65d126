"""The soak: many short runs that end in every way, and what the process holds along the way."""

import gc
import itertools
from types import SimpleNamespace

import psutil

from benchmarks.measures import speed
from benchmarks.probe import ANSWER, TASK

READINGS = 10
SETTLED = 2
"""Readings after which caches are expected to be full."""
SLACK = {"memory_mib": 2, "threads": 1, "descriptors": 0}
"""The growth after that which still counts as flat. Trio may keep one more idle thread."""


async def soak(contender, runs):
    ways = itertools.cycle([speed.result, speed.interrupt, speed.delegation, _cancel, _in_thread])
    process, readings, done = psutil.Process(), [], 0
    for reading in range(1, READINGS + 1):
        while done < runs * reading / READINGS:
            await next(ways)(contender)
            done += 1
        gc.collect()
        readings.append(
            {
                "runs": done,
                "memory_mib": round(process.memory_info().rss / 2**20, 1),
                "threads": process.num_threads(),
                "descriptors": process.num_fds(),
            }
        )
    settled, last = readings[SETTLED - 1], readings[-1]
    flat = all(last[key] - settled[key] <= slack for key, slack in SLACK.items())
    return {"readings": readings, "flat": flat}


async def _cancel(contender):
    await speed.cancel(contender, children=1)


async def _in_thread(contender):
    probe = contender.probe
    probe.work["soak"] = SimpleNamespace(run_in_thread=lambda: ANSWER)
    probe.script = lambda read: (
        "".join(read().results.values()) or [probe.call("compute", key="soak")]
    )
    async with contender.scope() as scope:
        assert await contender.wait(await contender.start(scope, TASK)) == ANSWER
