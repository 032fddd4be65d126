"""The processes that a tool starts, and their descendants."""

import asyncio
import concurrent.futures
import multiprocessing
import os
import subprocess
import threading
import time

import anyio
import psutil
import pytest
import trio

from kedi_actors import detached
from kedi_actors.bridge import tracker
from kedi_actors.processes.commands import Commands, is_alive
from kedi_actors.testing import call
from tests.actors.tools import worker
from tests.programs import run_program
from tests.stops.hosts import Host, in_thread, on_asyncio, on_trio, until


async def with_asyncio_shell(command):
    await (await asyncio.create_subprocess_shell(command, stdout=subprocess.PIPE)).communicate()


async def with_asyncio_exec(command):
    await (await asyncio.create_subprocess_exec("/bin/sh", "-c", command, env={})).wait()


async def with_executor(command):
    await asyncio.get_running_loop().run_in_executor(None, subprocess.call, ["sh", "-c", command])


async def with_trio(command):
    await trio.run_process(command, shell=True)


async def with_trio_thread(command):
    await trio.to_thread.run_sync(subprocess.call, ["sh", "-c", command], abandon_on_cancel=True)


@pytest.mark.parametrize(
    ("declare", "run"),
    [
        (on_asyncio, with_asyncio_shell),
        (on_asyncio, with_asyncio_exec),
        (on_asyncio, with_executor),
        (on_asyncio, anyio.run_process),
        (on_trio, with_trio),
        (on_trio, with_trio_thread),
    ],
)
def test_a_command_and_all_its_descendants_end_before_the_replacement(host, sleepers, declare, run):
    sleep = sleepers.command

    @declare
    async def build():
        # An orphan, one with no environment, and a plain child.
        await run(f"{sleepers.note}; ({sleep} &); env -i {sleep} & {sleep}; {sleep}")

    # The bound is never reached, or the test would time out.
    alive, result = host.redirected(build, sleepers.started(4), sleepers.alive, cleanup_timeout=600)
    assert alive == []
    assert "effects unknown" in result


def test_a_daemon_is_found_after_the_command_that_left_it_has_exited(host, sleepers):
    exited = threading.Event()

    @on_trio
    async def serve():
        await trio.run_process(f"{sleepers.command} &", shell=True, start_new_session=True)
        exited.set()
        await trio.sleep_forever()

    alive, _ = host.redirected(serve, lambda: exited.is_set() and sleepers.alive(), sleepers.alive)
    assert alive == []


def test_the_tool_cleans_up_first_and_then_the_command_does(host, sleepers, tmp_path):
    seen, launched, farewell = [], threading.Event(), tmp_path / "farewell"

    @on_asyncio
    async def build():
        trap = f"trap 'sleep 0.05 && touch {farewell}; exit' TERM"
        process = await asyncio.create_subprocess_shell(f"{trap}; {sleepers.command} & wait")
        try:
            launched.set()
            await process.wait()
        finally:
            await asyncio.sleep(0.05)
            seen.append(len(sleepers.alive()))

    assert host.redirected(build, lambda: launched.is_set() and sleepers.alive(), farewell.exists)[
        0
    ]
    assert seen == [1]


def test_a_command_that_ignores_sigterm_is_killed(sleepers):
    @on_asyncio
    async def build():
        await with_asyncio_shell(f"trap '' TERM; {sleepers.command}")

    assert Host("asyncio").redirected(build, sleepers.started(), sleepers.alive)[0] == []


def test_a_def_tool_is_waited_for_with_its_command(host, tmp_path):
    @in_thread
    def build():
        return subprocess.check_output(f"touch {tmp_path}/on; sleep 0.1; echo built", shell=True)

    assert "built" in host.redirected(build, (tmp_path / "on").exists)[1]


@pytest.fixture
def redirect_past_the_bound(sleepers, mock_clock, monkeypatch):
    """The clock stands still after the first bound, so a slow machine can't miss the second."""
    monkeypatch.setattr(tracker, "GRACE_SECONDS", 600)  # The bound has to shorten it.

    def until_started():
        while not sleepers.alive():
            time.sleep(0.002)

    async def redirect(fn):
        steps = call(fn.__name__), lambda request: f"{len(sleepers.alive())} alive"
        runtime, model = worker(*steps, tools=[fn], cleanup_timeout=0.25, bridge="thread")
        async with runtime.subagents() as agents:
            job = await agents.start("worker", "Work.")
            await trio.to_thread.run_sync(until_started, abandon_on_cancel=True)
            await job.send("Change course.", interrupt=True)
            mock_clock.jump(0.25)
            result = await job.wait()
        assert not runtime.statistics().stragglers
        return result.output, model.requests[1].results[0].text

    return redirect


async def test_at_the_bound_a_def_tools_commands_are_ended_and_the_model_is_told(
    sleepers, redirect_past_the_bound, mock_clock
):
    @in_thread
    def build():
        subprocess.run(f"trap '' TERM; {sleepers.command}; true", shell=True)
        with concurrent.futures.ThreadPoolExecutor() as pool:
            pool.submit(subprocess.run, sleepers.command, shell=True)
        return "built"

    alive, result = await redirect_past_the_bound(build)
    assert alive == "0 alive"
    assert result == "Its commands were ended by a stop: effects unknown. It then returned: built"


@pytest.mark.parametrize("declare", [on_asyncio, on_trio])
async def test_at_the_bound_a_command_that_holds_up_an_async_tool_is_ended(
    sleepers, declare, redirect_past_the_bound, mock_clock
):
    @declare
    async def build():
        await anyio.to_thread.run_sync(subprocess.call, ["sh", "-c", sleepers.command])

    assert (await redirect_past_the_bound(build))[0] == "0 alive"


@pytest.mark.filterwarnings("ignore:subprocess .* is still running")
@pytest.mark.parametrize("declare", [on_asyncio, on_trio, in_thread])
@pytest.mark.parametrize("raises", [False, True])
def test_a_call_that_has_ended_releases_its_processes(sleepers, declare, raises):
    started = []

    def serve():
        started.append(subprocess.Popen(["sleep", "60"]))
        if raises:
            raise OSError("and then it went wrong")

    async def serve_async():
        serve()

    async def main():
        await Host("thread").result_of(declare(serve if declare is in_thread else serve_async))

    trio.run(main)
    with started[0] as server:
        assert server.poll() is None
        server.kill()


def test_no_process_is_signalled_that_the_call_did_not_start(host, sleepers):
    others, mine = [], threading.Event()

    @on_trio
    async def build():
        with detached():
            others.append(await trio.to_thread.run_sync(subprocess.Popen, ["sleep", "60"]))
        await with_trio(sleepers.command)

    def ready():
        if sleepers.alive() and not mine.is_set():
            others.append(subprocess.Popen(["sleep", "60"]))
            mine.set()
        return mine.is_set()

    assert host.redirected(build, ready, sleepers.alive)[0] == []
    for other in others:
        with other:
            assert other.poll() is None
            other.kill()


def test_a_pid_that_has_gone_to_another_process_is_not_signalled():
    ended = threading.Event()
    with subprocess.Popen(["sleep", "60"]) as stranger:
        commands = Commands(ended.set)
        commands.add(stranger.pid)
        commands._known[0]._ident = stranger.pid, 1.0  # As if it had been launched long ago.
        commands.end(grace=0)
        assert ended.wait(20)
        assert stranger.poll() is None
        stranger.kill()


def test_a_stop_gets_through_though_the_process_table_cannot_be_read_at_first(
    sleepers, monkeypatch
):
    read, failures = psutil._ppid_map, [OSError("Too many open files")] * 3

    def fail_at_first():
        if failures:
            raise failures.pop()
        return read()

    monkeypatch.setattr(psutil, "_ppid_map", fail_at_first)

    @on_trio
    async def build():
        await with_trio(f"{sleepers.command}; true")

    assert Host("thread").redirected(build, sleepers.started(), sleepers.alive)[0] == []
    assert not failures


def test_a_command_gets_its_environment_and_outside_a_call_nothing_more(host):
    def names():
        return subprocess.check_output(["/usr/bin/env"], env={"A": "1"}, text=True).split()

    async def main():
        return await host.result_of(in_thread(names)), names()

    inside, outside = host.run(main)
    assert inside.startswith('["A=1","KEDI_CALL_')
    assert outside == ["A=1"]


def test_a_multiprocessing_process_is_ended_but_a_shared_pool_is_not():
    context, started = multiprocessing.get_context("spawn"), []

    async def main():
        with concurrent.futures.ProcessPoolExecutor(1, context) as pool:

            @on_asyncio
            async def crunch():
                pid = await asyncio.get_running_loop().run_in_executor(pool, os.getpid)
                (process := context.Process(target=time.sleep, args=[60])).start()
                started.extend([psutil.Process(pid), psutil.Process(process.pid)])
                await asyncio.Future()

            seen = Host("asyncio").redirect(
                crunch, lambda: started, lambda: [*map(is_alive, started)]
            )
            return (await seen)[0]

    assert Host("asyncio").run(main) == [True, False]


def test_a_scope_that_ends_takes_its_tools_commands_with_it(host, sleepers):
    @on_asyncio
    async def build():
        await with_asyncio_shell(f"{sleepers.command}; true")

    async def main():
        async with anyio.create_task_group() as group:
            group.start_soon(host.result_of, build)
            await until(sleepers.started())
            group.cancel_scope.cancel()
        return sleepers.alive()

    assert host.run(main) == []


def test_a_process_that_a_tool_forks_can_run_a_runtime_of_its_own():
    done = run_program("""
        import multiprocessing, warnings
        from kedi_actors import tool
        from tests.stops.conftest import HOSTS
        from tests.stops.hosts import Host, in_thread, on_asyncio, on_trio

        warnings.simplefilter("ignore", DeprecationWarning)  # About forking with threads.

        @tool(risk="read_only")
        async def answer():
            return "42"

        def child():
            for name in ("thread", "asyncio"):
                assert Host(name).run(lambda: Host(name).result_of(answer)) == "42"

        def fork():
            process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
            process.start()
            process.join(20)
            return process.exitcode

        async def fork_on_trio():
            return fork()

        async def fork_on_asyncio():
            return fork()

        for host in map(Host, HOSTS):
            for fn in (in_thread(fork), on_trio(fork_on_trio), on_asyncio(fork_on_asyncio)):
                assert host.run(lambda: host.result_of(fn)) == "0"
        print("done")
    """)
    assert (done.stdout, done.stderr) == ("done\n", ""), done.stderr
