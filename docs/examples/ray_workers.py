"""Two children work in Ray actors. One sticks in a tool, and is redirected all the same.

    uv run --extra ray docs/examples/ray_workers.py

The model is `offline`, so this needs no key. It starts a Ray on this machine. To use a cluster,
call `ray.init(address=...)` first.
"""

import hashlib
import itertools
import platform
import time

import trio

from kedi_actors import AgentEventChannel, KediRuntime, Profile, observe_agent_events, tool
from kedi_adapters import ClaudeAdapter, RayAdapter

ENDINGS = ("completed", "failed")


@tool(risk="read_only")
def survey() -> str:
    """Name the machine that this runs on."""
    return platform.node()


@tool(risk="read_only")
def mine() -> int:
    """Find a number whose hash is zero."""
    # This never ends, and nothing can cancel a thread. Only the death of its process stops it.
    return next(n for n in itertools.count() if not any(hashlib.sha256(b"%d" % n).digest()))


async def main():
    runtime = KediRuntime(
        [Profile("scout", tools=[survey]), Profile("miner", tools=[mine, survey])],
        adapter=RayAdapter(ClaudeAdapter("offline"), num_cpus=0.5),
        cleanup_timeout=5,  # For the tool to stop, and then again for Ray to confirm the kill.
    )
    events = AgentEventChannel()
    async with observe_agent_events(events, tools=True), runtime.subagents() as agents:
        scout = await agents.start("scout", "Say where you are.")
        miner = await agents.start("miner", "Find the number.")

        async for event in events:
            # The first of its calls to end is `survey`, and by then `mine` is running.
            if event.run_id == miner.run_id and getattr(event, "state", "") in ENDINGS:
                break
        began = time.perf_counter()
        await miner.send("Give up, and report what you have.", interrupt=True)

        print("miner:", (await miner.wait()).output)
        print(f"A new worker answered {time.perf_counter() - began:.1f} s after the redirect.")
        print("scout:", (await scout.wait()).output)
    print("Still running:", len(runtime.statistics().stragglers))


if __name__ == "__main__":
    trio.run(main)
