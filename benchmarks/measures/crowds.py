"""What each of many live children costs. They are spread over invocations of 100."""

import gc
import tracemalloc
from contextlib import AsyncExitStack, asynccontextmanager
from time import perf_counter

from benchmarks.measures.speed import park

CROWD = 100


async def memory(contender, children):
    """The KiB that Python has allocated for each parked child."""
    gc.collect()
    tracemalloc.start()
    try:
        async with _parked(contender, children):
            gc.collect()
            held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return held / children / 1024


async def lifetime(contender, children):
    """The milliseconds that it takes to start, park, cancel and join each child."""
    began = perf_counter()
    async with _parked(contender, children):
        pass
    return (perf_counter() - began) / children * 1000


@asynccontextmanager
async def _parked(contender, children):
    async with AsyncExitStack() as stack:
        jobs = []
        for started in range(0, children, CROWD):
            scope = await stack.enter_async_context(contender.scope())
            jobs += await park(contender, scope, min(CROWD, children - started))
        yield
    await contender.probe.until_parked(0)
