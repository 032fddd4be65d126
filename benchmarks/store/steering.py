"""Interrupts and takeovers on `direct`, in milliseconds on the clock.

Run as a module, this is the other process. It parks one run after another in a tool.
"""

import random
import subprocess
import sys
from time import perf_counter

import trio

from benchmarks.contenders.function_model import child_model
from benchmarks.probe import ANSWER, REDIRECT, TASK, Probe
from kedi_actors import KediRuntime, Profile


def _scope(store, probe, **options):
    profile = Profile("child", model=child_model(probe), tools=[probe.park], approval="allow")
    return KediRuntime([profile], store=store).subagents(fail_closed=False, **options)


async def _parked(agents, probe):
    probe.script = probe.parking
    job = await agents.start("child", TASK)
    await probe.until_parked(1)
    probe.script = probe.answering
    return job


async def local(store, samples):
    """Each is timed to the end of the tool, which comes after the fence, and to the request."""
    probe, times = Probe("trio"), []
    async with _scope(store, probe) as agents:
        for _ in range(samples + 1):
            job = await _parked(agents, probe)
            await trio.sleep(0.01)  # Every contender starts from idle, as one with a store does.
            began = perf_counter()
            await job.send(REDIRECT, interrupt=True)
            assert (await job.wait()).output == ANSWER and probe.read_request().says(REDIRECT)
            times.append([(at - began) * 1000 for at in (probe.unparked_at, probe.requested_at)])
    return times[1:]


async def remote(store, samples):
    """Redirect that many runs of a new process, and then kill it. Each is timed to the request."""
    probe, redirects, owner = Probe("trio"), [], str(random.random())
    command = [sys.executable, "-m", __name__, store, owner]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as worker:  # noqa: ASYNC220

        async def hear():
            return (await trio.to_thread.run_sync(worker.stdout.readline)).strip()

        try:
            async with _scope(store, probe, owner=owner) as agents:
                for _ in range(samples):
                    job = await agents.attach(await hear())
                    await trio.sleep(random.uniform(0.01, 0.02))
                    began = perf_counter()  # All the processes of a machine share this clock.
                    await job.send(REDIRECT, interrupt=True)
                    redirects.append((float(await hear()) - began) * 1000)
            run_id = await hear()
            async with _scope(store, probe, owner=owner, recover=True) as agents:
                await trio.sleep(random.uniform(0.1, 0.6))  # At any point between two looks.
                assert not probe.requested_at
                began = perf_counter()
                worker.kill()
                with trio.fail_after(30):
                    while not probe.requested_at:  # noqa: ASYNC110
                        await trio.sleep(0.01)
                assert (await (await agents.attach(run_id)).wait()).output == ANSWER
        finally:
            worker.kill()
    return redirects, (probe.requested_at - began) * 1000


async def _work(store, owner):
    async with _scope(store, probe := Probe("trio"), owner=owner) as agents:
        while True:
            job = await _parked(agents, probe)
            print(job.run_id, flush=True)
            await job.wait()
            assert probe.read_request().says(REDIRECT)
            print(probe.requested_at, flush=True)


if __name__ == "__main__":
    trio.run(_work, *sys.argv[1:])
