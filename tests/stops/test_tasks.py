"""The asyncio tasks that a tool starts."""

import asyncio
import threading
import time

import anyio
import pytest

from kedi_actors import CleanupTimeout, detached
from kedi_actors.testing import call
from tests.actors.tools import Park
from tests.stops.hosts import Host, on_asyncio, until


class Writer:
    """A client with a background task."""

    def __init__(self):
        self.queue, self.written = asyncio.Queue(), []
        self.task = asyncio.create_task(self._write())

    async def _write(self):
        while True:
            self.written.append(await self.queue.get())
            self.queue.task_done()


def test_a_client_that_a_tool_opens_on_first_use_outlives_the_run(host):
    writers = []

    @on_asyncio
    async def save():
        if not writers:
            writers.append(Writer())
        writers[0].queue.put_nowait("a line")
        await writers[0].queue.join()

    async def main():
        await host.result_of(save)
        await host.result_of(save)

    host.run(main)
    assert writers[0].written == ["a line"] * 2


def test_a_later_stop_of_the_attempt_spares_what_an_earlier_call_started(host):
    writers, park = [], Park()

    @on_asyncio
    async def connect():
        writers.append(Writer())
        raise OSError("and then it went wrong")

    async def main():
        runtime, _ = host.worker(call("connect"), call("park"), tools=[connect, park.tool])
        async with runtime.subagents(fail_closed=False) as agents:
            job = await agents.start("worker", "Work.")
            await until(lambda: park.running)
            await job.cancel()
        return job.status, writers[0].task.cancelling()

    assert host.run(main) == ("cancelled", 0)


def test_a_call_that_finishes_before_the_stop_reaches_it_releases_its_tasks(host):
    writers = []

    @on_asyncio
    async def save():
        writers.append(Writer())
        await anyio.to_thread.run_sync(time.sleep, 0.2)
        return "saved"

    def running():
        return writers and any(t.name == "AnyIO worker thread" for t in threading.enumerate())

    assert host.redirected(save, running, lambda: writers[0].task.cancelling()) == (0, "saved")


def test_a_stop_cancels_a_calls_tasks_except_those_that_are_detached(host):
    writers = []

    @on_asyncio
    async def save():
        with detached():
            shared = Writer()
        writers.extend([shared, Writer()])
        await asyncio.Future()

    done, _ = host.redirected(save, lambda: writers, lambda: [w.task.done() for w in writers])
    assert done == [False, True]


@pytest.mark.parametrize("wrap", [asyncio.ensure_future, asyncio.gather])
def test_a_shielded_task_is_joined_and_not_cancelled(host, wrap):
    started, committed = threading.Event(), threading.Event()

    async def commit():
        started.set()
        await asyncio.gather(asyncio.sleep(0.1))
        committed.set()

    @on_asyncio
    async def save():
        await asyncio.shield(wrap(commit()))

    assert host.redirected(save, started.is_set, committed.is_set)[0]


def test_a_shared_fetch_survives_the_run_that_began_it_even_past_the_bound(host):
    fetches, waiting, arrived = [], [], threading.Event()

    async def download():
        await asyncio.gather(until(arrived.is_set))
        return "the page"

    @on_asyncio
    async def fetch():
        if not fetches:
            fetches.append(asyncio.create_task(download()))
        waiting.append(None)
        return await asyncio.shield(fetches[0])

    async def main():
        first, _ = host.worker(call("fetch"), tools=[fetch], cleanup_timeout=0.05)
        second, model = host.worker(call("fetch"), "Done.", tools=[fetch])
        async with first.subagents() as one, second.subagents() as other:
            job = await one.start("worker", "Work.")
            await until(lambda: waiting)
            sibling = await other.start("worker", "Work.")
            await until(lambda: len(waiting) == 2)
            await job.cancel()
            with pytest.raises(CleanupTimeout):
                await job.wait()
            arrived.set()
            await sibling.wait()
        return model.requests[1].results[0].text

    assert host.run(main) == "the page"


def test_stopping_many_tasks_looks_at_each_only_a_few_times():
    looks, started = 0, threading.Event()

    class Counted(asyncio.Task):
        def __hash__(self):
            nonlocal looks
            looks += 1
            return id(self)

    @on_asyncio
    async def spread():
        sleeps = asyncio.gather(*(asyncio.sleep(60) for _ in range(1000)))
        started.set()
        await sleeps

    async def main():
        loop = asyncio.get_running_loop()
        loop.set_task_factory(lambda loop, coro, **options: Counted(coro, loop=loop, **options))
        await Host("asyncio").redirect(spread, started.is_set)

    Host("asyncio").run(main)
    assert 1000 < looks < 50 * 1000


def test_a_run_started_in_a_detached_block_is_still_a_descendant(host):
    park, runs = Park(), []
    inner, _ = host.worker(call("park"), tools=[park.tool])

    @on_asyncio
    async def consult():
        with detached():
            runs.append(asyncio.create_task(inner.run("worker", "Advise.")))
        runs[0].add_done_callback(asyncio.Task.exception)
        await asyncio.Future()

    async def main():
        running, _ = await host.redirect(consult, lambda: park.running, lambda: park.running)
        await until(runs[0].done)
        return running

    assert host.run(main) == 0
