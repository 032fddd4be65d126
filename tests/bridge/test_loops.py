"""Both bridges for a Trio host pass the same tests."""

import asyncio
import contextvars
import gc
import logging
import sys
import threading
import weakref

import anyio
import pytest
import sniffio
import trio

from kedi_actors import KediRuntime, Profile, ProfileError, tool
from kedi_actors.testing import call
from tests.actors.tools import worker
from tests.programs import run_program

on_asyncio = tool(risk="read_only", library="asyncio")


async def result_of(fn, bridge):
    runtime, model = worker(call(fn.__name__), "Done.", tools=[on_asyncio(fn)], bridge=bridge)
    await runtime.run("worker", "Work.")
    return model.requests[1].results[0]


async def redirected(fn, started, bridge, **options):
    runtime, model = worker(
        call(fn.__name__), "Done.", tools=[on_asyncio(fn)], bridge=bridge, **options
    )
    async with runtime.subagents() as agents:
        job = await agents.start("worker", "Work.")
        await trio.to_thread.run_sync(started.wait)
        await job.send("Change course.", interrupt=True)
        await job.wait()
    return model.requests[1].results[0]


async def test_one_loop_serves_every_runtime_of_a_trio_run(bridge):
    loops = []

    async def where():
        loops.append(asyncio.get_running_loop())
        return sniffio.current_async_library()

    assert [(await result_of(where, bridge)).text for _ in range(2)] == ["asyncio"] * 2
    assert loops[0] is loops[1]


async def test_context_variables_cross(bridge):
    tenant = contextvars.ContextVar("tenant")
    tenant.set("north")

    async def read():
        return tenant.get()

    assert (await result_of(read, bridge)).text == "north"


async def test_the_replacement_waits_for_cleanup_and_for_tasks_that_the_tool_left(bridge):
    started, log, tasks = threading.Event(), [], []

    async def linger(name):
        try:
            await asyncio.Future()
        finally:
            for _ in range(20):
                await asyncio.sleep(0)
            log.append(name)

    async def scatter():
        tasks.append(asyncio.create_task(linger("detached")))
        await asyncio.sleep(0)
        started.set()
        await linger("tool")

    assert "effects unknown" in (await redirected(scatter, started, bridge)).text
    assert sorted(log) == ["detached", "tool"]


async def test_the_replacement_waits_for_a_thread_that_asyncio_would_abandon(bridge):
    started, cancelled, log = threading.Event(), threading.Event(), []

    def write():
        started.set()
        cancelled.wait()
        threading.Event().wait(0.05)
        log.append("written")

    async def save():
        try:
            await asyncio.to_thread(write)
        finally:
            cancelled.set()

    await redirected(save, started, bridge)
    assert log == ["written"]


async def test_a_thread_that_anyio_waits_for_is_joined_and_its_result_kept(bridge):
    started = threading.Event()

    def write():
        started.set()
        threading.Event().wait(0.2)
        return "written"

    async def save():
        return await anyio.to_thread.run_sync(write)

    assert (await redirected(save, started, bridge)).text == "written"


async def test_a_result_returned_in_spite_of_cancellation_is_kept(bridge):
    started = threading.Event()

    async def finish():
        started.set()
        try:
            await asyncio.Future()
        except asyncio.CancelledError:
            return "what there was so far"

    assert (await redirected(finish, started, bridge)).text == "what there was so far"


async def test_a_tool_that_cancels_itself_or_exits_fails_only_its_call(bridge):
    async def cancel_self():
        asyncio.current_task().cancel()
        await asyncio.sleep(0)

    async def leave():
        sys.exit(3)

    assert "was cancelled, not by the runtime" in (await result_of(cancel_self, bridge)).text
    assert "SystemExit: 3" in (await result_of(leave, bridge)).text


def test_a_task_that_exits_does_not_stop_the_loop(bridge):
    done = run_program(f"""
        import asyncio, sys, trio
        from tests.bridge.test_loops import result_of

        async def leave():
            sys.exit(3)

        async def outlive():
            [task], _ = await asyncio.wait([asyncio.create_task(leave())])
            return repr(task.exception())

        print(trio.run(result_of, outlive, {bridge!r}).text)
    """)
    assert (done.stdout, done.stderr) == ("SystemExit(3)\n", "")


async def test_a_cancelled_timer_does_not_keep_a_finished_task_alive(bridge):
    held, references = contextvars.ContextVar("held"), []

    async def fetch():
        held.set(document := threading.Event())
        references.append(weakref.ref(document))
        async with asyncio.timeout(600):
            await asyncio.sleep(0)

    async def collect():
        gc.collect()
        return sum(reference() is not None for reference in references)

    for _ in range(3):
        await result_of(fetch, bridge)
    assert len(references) == 3
    assert (await result_of(collect, bridge)).text == "0"


async def test_cancelled_timers_do_not_pile_up_and_live_ones_still_fire(bridge):
    async def churn():
        loop, references = asyncio.get_running_loop(), []
        live = asyncio.create_task(asyncio.sleep(0.05))
        for _ in range(300):
            timer = loop.call_later(600, print)
            references.append(weakref.ref(timer))
            await asyncio.sleep(0)
            timer.cancel()
        await live
        return sum(reference() is not None for reference in references)

    assert int((await result_of(churn, bridge)).text) <= 100  # What a stock loop allows.


async def test_an_exception_that_nobody_retrieves_is_logged(bridge, caplog):
    async def fail():
        raise OSError("nobody is listening")

    async def forget():
        await asyncio.wait([asyncio.ensure_future(fail())])
        await asyncio.sleep(0)
        gc.collect()
        return "fine"

    with caplog.at_level(logging.ERROR):
        assert (await result_of(forget, bridge)).text == "fine"
    assert "nobody is listening" in caplog.text


async def test_an_asyncio_tool_can_use_a_runtime(bridge):
    inner, _ = worker("The second opinion.")

    async def consult():
        return (await inner.run("worker", "Advise.")).output

    assert (await result_of(consult, bridge)).text == "The second opinion."


def test_anyio_works_on_the_bridge_though_it_was_used_before_and_no_thread_is_left(bridge):
    done = run_program(f"""
        import asyncio, threading, anyio, trio
        from tests.bridge.test_loops import result_of

        async def nap():
            await anyio.sleep(0.001)
            return "rested"

        asyncio.run(nap())
        print(trio.run(result_of, nap, {bridge!r}).text)
        for thread in threading.enumerate():
            if thread.name.startswith("kedi"):
                thread.join()
    """)
    assert (done.stdout, done.stderr) == ("rested\n", "")


def test_the_default_bridge_is_a_thread_and_leaves_trio_asyncio_alone():
    done = run_program("""
        import sys, threading, trio
        from tests.bridge.test_loops import result_of

        async def where():
            return threading.current_thread().name

        print(trio.run(result_of, where, "auto").text, "trio_asyncio" in sys.modules)
    """)
    assert (done.stdout, done.stderr) == ("kedi-asyncio False\n", "")


def test_an_unknown_bridge_is_refused():
    with pytest.raises(ProfileError, match="bridge must be"):
        KediRuntime([Profile("worker")], bridge="uvloop")
