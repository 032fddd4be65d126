"""Hooks that report what a job starts through its asyncio loop, or through AnyIO on that loop.

Like those in `hooks.py`, they only call the original outside a job.
"""

import asyncio
import concurrent.futures
import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio

from kedi_actors.bridge import hooks, job
from kedi_actors.bridge.threads import DaemonPool
from kedi_actors.bridge.tracker import GRACE_SECONDS, Tracker


def install(loop: asyncio.AbstractEventLoop, is_bridge: bool) -> None:
    hooks.install()
    _install_in_anyio()
    job.report_tasks(loop)
    if is_bridge:
        _use_daemon_threads(loop)
    hooks.wrap(loop, "run_in_executor", _run_in_executor)
    hooks.wrap(loop, "subprocess_exec", _launch, calls_only=True)
    hooks.wrap(loop, "subprocess_shell", _launch, calls_only=True)


@functools.cache
def _install_in_anyio() -> None:
    # Private, since Starlette and Pydantic AI have already imported the public functions by name.
    from anyio._backends._asyncio import AsyncIOBackend, Process

    hooks.wrap(AsyncIOBackend, "run_sync_in_worker_thread", _run_in_anyio_thread)
    hooks.wrap(Process, "__aexit__", _leave_anyio_process, calls_only=True)


def _use_daemon_threads(loop: Any) -> None:
    """Not through `set_default_executor`, since trio-asyncio takes only executors of its own."""
    default: concurrent.futures.Executor = DaemonPool()

    def set_default_executor(executor: concurrent.futures.Executor) -> None:
        nonlocal default
        default = executor

    def run_in_executor(executor: Any, fn: Callable[..., Any], *args: Any) -> Any:
        return asyncio.wrap_future((executor or default).submit(fn, *args), loop=loop)

    loop.set_default_executor, loop.run_in_executor = set_default_executor, run_in_executor


def _run_in_executor(tracker: Tracker, original: Any, executor: Any, *call: Any) -> Any:
    if executor is None or isinstance(executor, concurrent.futures.ThreadPoolExecutor):
        return original(executor, *call)  # The pool itself reports it.
    return asyncio.wrap_future(hooks.submit(tracker, executor.submit, *call))


async def _run_in_anyio_thread(
    tracker: Tracker, original: Any, fn: Any, *args: Any, **options: Any
) -> Any:
    queued = concurrent.futures.Future[None]()

    def run(*args: Any) -> Any:
        if not queued.set_running_or_notify_cancel():
            raise concurrent.futures.CancelledError
        try:
            return fn(*args)
        finally:
            queued.set_result(None)

    tracker.watch(queued)
    try:
        return await original(run, *args, **options)
    finally:
        queued.cancel()


async def _launch(tracker: Tracker, original: Any, *args: Any, **options: Any) -> Any:
    async def launch() -> Any:
        # uvloop launches its processes without Popen.
        options["env"] = hooks.marked(tracker, options.get("env"))
        transport, protocol = await original(*args, **options)
        if transport.get_returncode() is None:
            tracker.launched(transport.get_pid())
        return transport, protocol

    def discard(task: asyncio.Task[Any]) -> None:
        if not (task.cancelled() or task.exception()):
            task.result()[0].close()

    launching = asyncio.create_task(launch())
    try:
        # Shielded, because a launch that is cancelled waits for all that have inherited its pipes.
        return await asyncio.shield(launching)
    except asyncio.CancelledError:
        launching.add_done_callback(discard)
        raise


async def _leave_anyio_process(tracker: Tracker, original: Any, process: Any, *error: Any) -> None:
    """It would wait for its process until it's cancelled again, and a call is cancelled once."""
    grace = None
    if error[0] and tracker.cancelled_at is not None:
        grace = GRACE_SECONDS
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.terminate()
    with anyio.move_on_after(grace):
        await original(process, *error)
