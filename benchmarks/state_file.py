"""What the state file costs as it fills.

    uv run python benchmarks/state_file.py [KILOBYTES_A_RUN [RUNS]]

Each run has its own owner. The times, in milliseconds, are means and so include moves to FILE.d.
"""

import itertools
import sys
import tempfile
import time

import psutil
import trio

from kedi_actors import KediRuntime, Profile
from kedi_actors.testing import ScriptedAdapter, ScriptedModel

SAMPLES = 66


async def main(folder, kilobytes=0, most=10_000):
    model = ScriptedModel(lambda request: "Done." + "x" * 1024 * kilobytes)
    profile = Profile("worker", model=model, adapter=ScriptedAdapter())
    runtime = KediRuntime([profile], subagent_state_path=f"{folder}/state.json")
    run_ids, owners = [], itertools.count()

    async def store():
        result = await runtime.run("worker", "Go.", owner=str(next(owners)))
        run_ids.append(result.run_id)

    async def reopen():
        async with runtime:
            pass

    async def look_up():
        async with runtime.subagents(owner="0") as agents:
            await (await agents.restore(run_ids[0])).wait()

    async def mean(step):
        began = time.perf_counter()
        for _ in range(SAMPLES):
            await step()
        return f"{(time.perf_counter() - began) / SAMPLES * 1000:8.1f}"

    print("    runs    store  look up     open      MiB")
    await store()
    for size in (100, most):
        async with runtime:
            while (missing := min(size - len(run_ids), 100)) > 0:
                async with trio.open_nursery() as nursery:
                    for _ in range(missing):
                        nursery.start_soon(store)
            row = [await mean(store), await mean(look_up)]
        memory = psutil.Process().memory_info().rss / 2**20
        print(f"{size:8}", *row, await mean(reopen), f"{memory:8.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        trio.run(main, scratch, *map(int, sys.argv[1:]))
