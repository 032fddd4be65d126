"""What Ray adds to an interrupt, and what each remote child costs its owner.

    uv run --all-extras tests/adapters/ray/namespace.py python benchmarks/ray_workers.py

The model is scripted and instant, and every worker is on this machine, so no network is in the
figures. Each is also taken for the same children without Ray.
"""

import argparse
import gc
import json
import os
import platform
import statistics
import time
from contextlib import asynccontextmanager

import psutil
import trio

from kedi_actors import (
    AgentEventChannel,
    AgentToolEvent,
    KediRuntime,
    Profile,
    observe_agent_events,
    tool,
)
from kedi_actors.testing import ScriptedAdapter, ScriptedModel, call
from kedi_adapters import RayAdapter

STEPS, INTERRUPTS = 40, 25  # For one task, which may make 50 requests.
SETTLE_SECONDS, IDLE_SECONDS = 0.02, 1
MANY, STEP_EVERY_SECONDS = 10_000, 10
MIB = 1024 * 1024


@tool(risk="read_only")
async def park() -> None:
    await trio.sleep_forever()


@tool(risk="read_only")
async def look_up() -> str:
    return "x" * 200


class Model(ScriptedModel):
    """Does what it was last told. It travels as its class alone, so each worker has its own."""

    def __init__(self):
        super().__init__(self.step)
        self.asked_at = []

    def __reduce__(self):
        return Model, ()

    def step(self, request):
        self.asked_at.append(time.monotonic())  # One clock serves all processes of a machine.
        self.requests.clear()
        order = request.user_texts[-1]
        if order == "Report.":
            return json.dumps(self.asked_at)
        if order == "Measure.":
            return str(psutil.Process().memory_full_info().uss)
        working = order == "Work." and len(request.results) < STEPS
        return call("look_up" if working else "park")


@asynccontextmanager
async def open_scope(remote):
    adapter = ScriptedAdapter(Model())
    runtime = KediRuntime(
        [Profile("child", tools=[park, look_up])],
        adapter=RayAdapter(adapter) if remote else adapter,
        cleanup_timeout=60,
    )
    events = AgentEventChannel()

    async def parked(count):
        async for event in events:
            if isinstance(event, AgentToolEvent):
                count -= (event.tool_name, event.state) == ("park", "started")
            elif getattr(event, "state", None) == "failed":
                raise RuntimeError(f"{event.run_id} failed.")
            if not count:
                break
        await trio.sleep(SETTLE_SECONDS)

    async with (
        observe_agent_events(events, tools=True),
        runtime.subagents(fail_closed=False) as agents,
    ):
        yield agents, parked


async def interrupts(remote):
    """Milliseconds from each `send` to the replacement's request, with a tool running."""
    sent_at = []
    async with open_scope(remote) as (agents, parked):
        job = await agents.start("child", "Park.")
        for order in [*["Park."] * (INTERRUPTS - 1), "Report."]:
            await parked(1)
            sent_at.append(time.monotonic())
            await job.send(order, interrupt=True)
        asked_at = json.loads((await job.wait()).output)[1:]
    return [(asked - sent) * 1000 for sent, asked in zip(sent_at, asked_at, strict=True)]


async def cpu_ms(fn, *args):
    """Of all the owner's threads, Ray's included."""
    began = time.process_time()
    await fn(*args)
    return (time.process_time() - began) * 1000


def footprint():
    gc.collect()
    owner = psutil.Process()
    return owner.memory_info().rss / 1024, owner.num_threads(), owner.num_fds()


async def costs(remote, children):
    async with open_scope(remote) as (agents, parked):
        jobs, waits = [], []

        async def start():
            for _ in range(children):
                began = time.perf_counter()
                jobs.append(await agents.start("child", "Park."))
                await parked(1)
                waits.append(time.perf_counter() - began - SETTLE_SECONDS)

        async def work():
            for job in jobs:
                await job.send("Work.", interrupt=True)
            await parked(children)

        first = await agents.start("child", "Park.")  # It pays for all that is set up only once.
        await parked(1)
        before, alone = footprint(), await cpu_ms(trio.sleep, IDLE_SECONDS)
        starting = await cpu_ms(start)
        after, idle = footprint(), await cpu_ms(trio.sleep, IDLE_SECONDS)
        kib, threads, files = ((b - a) / children for a, b in zip(before, after, strict=True))
        working = await cpu_ms(work)
        await first.send("Measure.", interrupt=True)
        private = int((await first.wait()).output) if remote else 0
    return {
        "start to first tool call, ms": statistics.median(waits) * 1000,
        "owner's CPU to start a child, ms": starting / children,
        "owner's CPU for a step, ms": working / children / STEPS,
        "owner's CPU for a waiting child, ms/s": max(idle - alone, 0) / children / IDLE_SECONDS,
        "owner's memory for a child, KiB": kib,
        "owner's threads for a child": threads,
        "owner's descriptors for a child": files,
        "worker's private memory, MiB": private / MIB,
    }


async def measure(remote, rounds, children):
    times = sorted([each for _ in range(rounds) for each in await interrupts(remote)])
    return {
        "interrupt, median, ms": statistics.median(times),
        "interrupt, 95th percentile, ms": times[int(len(times) * 0.95)],
    } | await costs(remote, children)


async def main(rounds, children):
    local, remote = [await measure(where, rounds, children) for where in (False, True)]
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    print(f"{'':40}{'local':>10}{'on Ray':>10}{'added':>10}")
    for name, there in remote.items():
        print(f"{name:40}{local[name]:10.2f}{there:10.2f}{there - local[name]:10.2f}")

    def total(name):
        return remote[f"owner's {name}"] * MANY

    step = remote["owner's CPU for a step, ms"]
    print(f"\nScaled from {children} children to {MANY:,}, which was not run:")
    print(f"  the owner holds {total('memory for a child, KiB') / MIB:.1f} GiB", end=" ")
    print(f"and {total('descriptors for a child'):,.0f} descriptors")
    print(f"  and spends {total('CPU to start a child, ms') / 1000:.0f} s of CPU to start them")
    print(f"  one core serves {1000 / step:.0f} steps a second,", end=" ")
    print(f"or {1000 / step * STEP_EVERY_SECONDS:,.0f} children", end=" ")
    print(f"that each take a step every {STEP_EVERY_SECONDS} s")
    workers = remote["worker's private memory, MiB"] * MANY / 1024
    print(f"  the cluster holds {workers:.0f} GiB of workers, before any SDK")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=4, help=f"of {INTERRUPTS} interrupts each")
    parser.add_argument("--children", type=int, default=32, help="each takes about 60 MiB")
    options = parser.parse_args()
    if options.rounds < 1 or not 1 <= options.children <= 256:
        parser.error("--rounds must be at least 1, and --children from 1 to 256")
    trio.run(main, options.rounds, options.children)
