"""The threads that a tool starts through asyncio, Trio or AnyIO."""

import asyncio
import concurrent.futures
import socket
import threading
import time

import anyio
import pytest
import trio
from starlette.concurrency import run_in_threadpool

from kedi_actors import detached
from kedi_actors.bridge.threads import POOL_THREADS
from tests.stops.hosts import Host, on_asyncio, on_trio


async def under_gather(fn):
    await asyncio.gather(run_in_threadpool(fn))


async def under_wait_for(fn):
    await asyncio.wait_for(anyio.to_thread.run_sync(fn), 60)


async def under_a_task_group(fn):
    async with asyncio.TaskGroup() as group:
        group.create_task(anyio.to_thread.run_sync(fn))


async def abandoned(fn):
    await anyio.to_thread.run_sync(fn, abandon_on_cancel=True)


async def under_an_agent(fn):
    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel

    await Agent(TestModel(), tools=[fn]).run("Go.")


@pytest.mark.parametrize(
    ("declare", "run"),
    [
        (on_asyncio, asyncio.to_thread),
        (on_asyncio, under_gather),
        (on_asyncio, under_wait_for),
        (on_asyncio, under_a_task_group),
        (on_asyncio, under_an_agent),
        (on_asyncio, abandoned),
        (on_trio, abandoned),
    ],
)
def test_a_thread_ends_before_the_replacement(host, declare, run):
    started, written = threading.Event(), threading.Event()

    def write() -> None:
        started.set()
        time.sleep(0.1)
        written.set()

    @declare
    async def save():
        await run(write)

    assert host.redirected(save, started.is_set, written.is_set)[0]


def test_work_that_is_still_queued_never_starts(host):
    ran, cut_off = [], threading.Event()

    def write(number):
        ran.append(number)
        cut_off.wait()
        time.sleep(0.1)

    with concurrent.futures.ThreadPoolExecutor(1) as pool:

        @on_asyncio
        async def save():
            loop = asyncio.get_running_loop()
            try:
                # Unlike gather, wait cancels nothing.
                await asyncio.wait([loop.run_in_executor(pool, write, each) for each in range(5)])
            finally:
                cut_off.set()

        host.redirected(save, lambda: ran)
    assert ran == [0]


def test_cleanup_can_still_use_a_thread(host):
    started, closed = threading.Event(), threading.Event()

    @on_asyncio
    async def save():
        try:
            started.set()
            await asyncio.Future()
        finally:
            await asyncio.to_thread(closed.set)

    assert host.redirected(save, started.is_set, closed.is_set)[0]


@pytest.mark.parametrize("name", ["asyncio", "uvloop"])
def test_to_thread_uses_the_applications_executor(name):
    local, host = threading.local(), Host(name)

    @on_asyncio
    async def spread():
        calls = [asyncio.to_thread(lambda: (local.ready, threading.get_ident())) for _ in range(99)]
        return len(set(await asyncio.gather(*calls)))

    async def main():
        pool = concurrent.futures.ThreadPoolExecutor(4, "", setattr, (local, "ready", True))
        asyncio.get_running_loop().set_default_executor(pool)
        return await host.result_of(spread)

    assert 1 <= int(host.run(main)) <= 4


async def test_a_bridge_loop_has_a_bounded_pool(bridge):
    full = threading.Barrier(POOL_THREADS)

    def meet():
        full.wait(20)
        return threading.get_ident()

    @on_asyncio
    async def spread():
        calls = [asyncio.to_thread(meet) for _ in range(3 * POOL_THREADS)]
        return len(set(await asyncio.gather(*calls)))

    assert await Host(bridge).result_of(spread) == str(POOL_THREADS)


@pytest.mark.parametrize("declare", [on_asyncio, on_trio])
def test_a_detached_thread_is_not_waited_for(host, declare):
    started, release = threading.Event(), threading.Event()

    def watch():
        started.set()
        release.wait()

    @declare
    async def save():
        with detached():
            await abandoned(watch)

    assert "effects unknown" in host.redirected(save, started.is_set, release.set)[1]


def test_a_call_that_has_returned_releases_its_threads(host):
    release = threading.Event()

    @on_asyncio
    async def save():
        asyncio.get_running_loop().run_in_executor(None, release.wait)
        return "begun"

    async def main():
        try:
            return await host.result_of(save)
        finally:
            release.set()

    assert host.run(main) == "begun"


@pytest.mark.parametrize("declare", [on_asyncio, on_trio])
def test_a_name_lookup_is_not_waited_for(declare, monkeypatch):
    started, release = threading.Event(), threading.Event()

    def getaddrinfo(host, port, family=0, type=0, proto=0, flags=0):
        if not flags & socket.AI_NUMERICHOST:  # Trio first tries it as a number, on its own thread.
            started.set()
            release.wait()
        raise socket.gaierror(socket.EAI_NONAME, "unknown")

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)

    @declare
    async def fetch():
        loop = trio.socket if declare is on_trio else asyncio.get_running_loop()
        await loop.getaddrinfo("localhost", 80)

    assert "effects unknown" in Host("thread").redirected(fetch, started.is_set, release.set)[1]
