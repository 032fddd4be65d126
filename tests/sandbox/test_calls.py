"""Calls side by side, failures, cancellation and the workers."""

import os

import pytest
import trio
import trio.testing

from kedi_sandbox import CodeError, open_pool
from tests.sandbox.fixtures import STUBS, Fatal, spinning, workers

HANG = """
import asyncio
try:
    await asyncio.gather(act(how='hang'), act(how='fail'))
except RuntimeError:
    pass
"""
SPIN = "await echo(value=2)\nwhile True: pass"


def barrier(parties):
    arrived, full = [], trio.Event()

    async def meet(arguments):
        arrived.append(arguments["value"])
        if len(arrived) == parties:
            full.set()
        await full.wait()
        return arguments["value"]

    return {"echo": meet}, arrived


async def test_gathered_calls_start_in_order_and_run_side_by_side():
    functions, arrived = barrier(10)
    code = "import asyncio\nawait asyncio.gather(*[echo(value=n) for n in range(10)])"

    async with open_pool() as pool:
        outcome = await pool.run(code, functions, STUBS)

    assert outcome.value == arrived == list(range(10))


async def test_a_failed_call_is_a_runtime_error_that_can_be_caught(host):
    code = "try:\n    await act(how='fail')\nexcept RuntimeError as error:\n    print(error)"

    assert (await host.run(code)).printed == "It failed.\n"


async def test_any_other_exception_ends_the_run_unseen_by_the_code(host):
    code = "try:\n    await act(how='fatal')\nexcept BaseException:\n    await echo(value=2)"

    with pytest.raises(Fatal):
        await host.run(HANG + code)

    assert 2 not in host.calls
    assert host.cancelled == ["hang"]


async def test_ending_cancels_pending_calls(host):
    assert (await host.run(HANG + "'early'")).value == "early"
    assert host.cancelled == ["hang"]


async def test_raising_cancels_pending_calls(host):
    assert "ValueError: no" in await host.refusal(HANG + "raise ValueError('no')")
    assert host.cancelled == ["hang"]


async def test_cancelling_kills_an_endless_loop_and_the_pool_goes_on(host):
    async with open_pool(max_workers=1) as pool:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(host.run_on, pool, HANG + SPIN)
            worker = await spinning()
            nursery.cancel_scope.cancel()

        assert not worker.is_running()
        assert host.cancelled == ["hang"]
        assert (await host.run_on(pool, "1")).value == 1


async def test_a_worker_that_dies_fails_only_its_run(host):
    async def kill():
        (await spinning()).kill()

    async with open_pool(max_workers=1) as pool, trio.open_nursery() as nursery:
        nursery.start_soon(kill)
        with pytest.raises(CodeError, match="worker died"):
            await host.run_on(pool, SPIN)

        assert (await host.run_on(pool, "1")).value == 1


async def test_workers_that_die_while_idle_are_replaced(host):
    async with open_pool() as pool:
        await host.run_on(pool, "1")
        for worker in workers():
            worker.kill()
            os.waitid(os.P_PID, worker.pid, os.WEXITED | os.WNOWAIT)  # noqa: ASYNC222

        assert (await host.run_on(pool, "2")).value == 2


async def test_a_run_that_queues_for_a_worker_can_be_cancelled(host):
    async with open_pool(max_workers=1) as pool, trio.open_nursery() as first:
        first.start_soon(host.run_on, pool, "await act(how='hang')")
        await host.hanging.wait()
        async with trio.open_nursery() as second:
            second.start_soon(host.run_on, pool, "await echo(value=1)")
            await trio.testing.wait_all_tasks_blocked()
            second.cancel_scope.cancel()

        assert host.calls == ["hang"]
        first.cancel_scope.cancel()
