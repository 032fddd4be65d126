"""What the runtime itself costs, with an instant adapter, next to the same shape in bare Trio.

    uv run benchmarks/runtime.py

Both sides are a supervisor, an attempt with a nursery, and a tool parked in that nursery. Rounds
alternate between them, and each figure is the median of its rounds.
"""

import argparse
import gc
import os
import platform
import statistics
import time
import tracemalloc
from contextlib import AsyncExitStack, asynccontextmanager

import trio

from kedi_actors import KediRuntime, Profile, SubagentUsageLimits, tool
from kedi_actors.adapter import Adapter
from kedi_actors.port import ToolCall

INTERRUPTS = 40  # For each task, which may make only 50 requests.
SCOPES, TASKS_PER_SCOPE = 5, 100
TARGET_RATIO, TARGET_KIB = 2, 12


class Probe:
    """The model and the tool of both sides."""

    def __init__(self):
        self.requested_at = 0.0
        self.parked = trio.Semaphore(0)

    def request(self):
        self.requested_at = time.perf_counter()

    @tool(risk="read_only")
    async def park(self):
        self.parked.release()
        await trio.sleep_forever()


class Instant(Adapter):
    """Does all that the port asks of an adapter, for a model that always calls `park`."""

    name = "instant"

    async def connect(self, setup, host):
        calls = [ToolCall("call", "park", {})]

        async def drive(port):
            results = await port.results_of(port.state or ())
            inputs = await port.take_input()
            await port.admit_request()
            port.save(())
            port.confirm_delivery([each.id for each in inputs], [r.call_id for r in results])
            self.model.request()
            port.end_request()
            port.save(("call",))
            await port.call_tools(calls)

        return drive


class Kedi:
    def __init__(self):
        self.probe = Probe()
        self._runtime = KediRuntime(
            [Profile("parent", subagents=["child"]), Profile("child", tools=[self.probe.park])],
            adapter=Instant(self.probe),
            subagent_usage_limits=SubagentUsageLimits(request_limit=50, tool_calls_limit=50),
        )

    def scope(self):
        return self._runtime.subagents(parent="parent", fail_closed=False)

    async def start(self, scope):
        return await scope.start("child", "Park.")

    async def interrupt(self, job):
        await job.send("Again.", interrupt=True)


class Bare:
    """Cancel, join and respawn, with no mailbox, journal, budget or deadline."""

    def __init__(self):
        self.probe = Probe()

    @asynccontextmanager
    async def scope(self):
        async with trio.open_nursery() as nursery:
            yield nursery
            nursery.cancel_scope.cancel()

    async def start(self, scope):
        job = [None]
        scope.start_soon(self._supervise, job)
        return job

    async def interrupt(self, job):
        job[0].cancel()

    async def _supervise(self, job):
        while True:
            async with trio.open_nursery() as nursery:
                job[0] = nursery.cancel_scope
                nursery.start_soon(self._attempt)
            await trio.lowlevel.checkpoint_if_cancelled()

    async def _attempt(self):
        self.probe.request()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.probe.park)


async def interrupt_microseconds(side):
    """From asking to interrupt a parked task to its replacement's first request."""
    samples = []
    async with side.scope() as scope:
        job = await side.start(scope)
        await side.probe.parked.acquire()
        for _ in range(INTERRUPTS):
            began = time.perf_counter()
            await side.interrupt(job)
            await side.probe.parked.acquire()
            samples.append(side.probe.requested_at - began)
    return statistics.median(samples) * 1e6


async def parked_kib(side):
    """What Python has allocated for each task that is parked in its tool."""
    async with AsyncExitStack() as stack:
        scopes = [await stack.enter_async_context(side.scope()) for _ in range(SCOPES)]
        gc.collect()
        tracemalloc.start()
        jobs = [await side.start(scope) for scope in scopes for _ in range(TASKS_PER_SCOPE)]
        for _ in jobs:
            await side.probe.parked.acquire()
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    return held / len(jobs) / 1024


async def compare(measure, rounds):
    kedi, bare = Kedi(), Bare()
    pairs = [(await measure(kedi), await measure(bare)) for _ in range(1 + rounds)]
    return [statistics.median(column) for column in zip(*pairs[1:], strict=True)]  # One warms up.


def verdict(value, target):
    return "met" if value <= target else "MISSED"


async def main(rounds):
    print(f"Python {platform.python_version()}, Trio {trio.__version__}, {os.cpu_count()} CPUs")
    kedi, bare = await compare(interrupt_microseconds, rounds)
    print(
        f"interrupt:   {kedi:.0f} us, bare Trio {bare:.0f} us, {kedi / bare:.2f}x "
        f"(target {TARGET_RATIO}x: {verdict(kedi / bare, TARGET_RATIO)})"
    )
    kedi, bare = await compare(parked_kib, min(rounds, 3))
    print(
        f"parked task: {kedi:.1f} KiB, bare Trio {bare:.1f} KiB "
        f"(target {TARGET_KIB} KiB: {verdict(kedi, TARGET_KIB)})"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=50)
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds must be at least 1")
    trio.run(main, rounds)
