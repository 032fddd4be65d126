"""What the sandbox adds to ten instant children, and how soon an endless loop is stopped.

    uv run benchmarks/workflow.py

One side is a whole run of a dynamic parent whose workflow gathers the children. The other is a
scope that starts the same children from Python. Rounds alternate, and each figure is a median.
"""

import argparse
import os
import platform
import statistics
import time

import trio

from kedi_actors import KediRuntime, Profile
from kedi_actors.testing import ScriptedAdapter, ScriptedModel, call

CHILDREN, WARM_UP, STOPS = 10, 3, 10
TARGET_EXTRA_MS, TARGET_STOP_MS = 25, 100
GATHER = """
import asyncio
results = await asyncio.gather(*[child(task=f"Task {{n}}") for n in range({children})])
[result["task_summary"] for result in results] + [{round}]
"""
SPIN = "await child(task='Go.')\nwhile True: pass"


def build(child):
    def lead(request):
        if request.results:
            return request.results[0].text
        return call("run_workflow", code=request.user_texts[0])

    parent = Profile("lead", model=ScriptedModel(lead), subagents=["child"], workflow="dynamic")
    return KediRuntime([parent, Profile("child", model=child)], adapter=ScriptedAdapter())


async def from_workflow(runtime, number):
    # The code differs each round, so that no cache can spare the type check.
    result = await runtime.run("lead", GATHER.format(children=CHILDREN, round=number))
    assert result.output.count("Done.") == CHILDREN, result.output


async def from_python(runtime, number):
    async with runtime.subagents("lead") as agents:
        jobs = [await agents.start("child", f"Task {n}") for n in range(CHILDREN)]
        for job in jobs:
            await job.wait()


async def milliseconds(fn, *args):
    start = time.perf_counter()
    await fn(*args)
    return (time.perf_counter() - start) * 1000


async def stop_a_loop():
    child = ScriptedModel("Done.")
    async with build(child).subagents(fail_closed=False) as agents:
        job = await agents.start("lead", SPIN)
        await child.received(1)
        await trio.sleep(0.05)
        return await milliseconds(job.cancel)


async def main(rounds):
    times = {from_workflow: [], from_python: []}
    async with build(ScriptedModel("Done.")) as runtime:
        for number in range(WARM_UP + rounds):
            for side, taken in times.items():
                taken.append(await milliseconds(side, runtime, number))
    workflow, python = (statistics.median(taken[WARM_UP:]) for taken in times.values())
    stops = [await stop_a_loop() for _ in range(min(rounds, STOPS))]

    def verdict(figure, target):
        return f"target {target} ms: {'met' if figure <= target else 'MISSED'}"

    extra, ratio, worst = workflow - python, workflow / python, max(stops)
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    print(f"from Python:   {python:.1f} ms")
    print(f"warm workflow: {workflow:.1f} ms (the first, cold: {times[from_workflow][0]:.1f} ms)")
    print(f"extra:         {extra:.1f} ms, {ratio:.1f}x ({verdict(extra, TARGET_EXTRA_MS)})")
    print(f"loop stopped:  {worst:.1f} ms at worst ({verdict(worst, TARGET_STOP_MS)})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=50)
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds must be at least 1")
    trio.run(main, rounds)
