"""Hooks that report the threads and processes that a call starts to the call's tracker.

No library announces these, so the few functions that all of them go through are wrapped, once for
the process. Outside a call each wrapper only calls the original.
"""

import concurrent.futures
import contextvars
import functools
import multiprocessing.process
import os
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

import sniffio
import trio

from kedi_actors.bridge.ledger import current_ledger
from kedi_actors.bridge.tracker import Tracker, current, current_tracker, detached

# A name lookup has no effects to wait for, and a slow one shouldn't delay a redirect.
_LOOKUPS = ("getaddrinfo", "getnameinfo")
_PICKLING_POOLS = getattr(concurrent.futures, "InterpreterPoolExecutor", ())  # Python 3.14+.


def wrap(owner: Any, name: str, hook: Callable[..., Any], *, calls_only: bool = False) -> None:
    """Where there is a tracker, have `owner.name(...)` call `hook(tracker, original, ...)`."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **options: Any) -> Any:
        tracker = current()
        if tracker is None or (calls_only and not tracker.is_call):
            return original(*args, **options)
        return hook(tracker, original, *args, **options)

    setattr(owner, name, wrapper)


@functools.cache
def install() -> None:
    wrap(concurrent.futures.ThreadPoolExecutor, "submit", submit_to_threads)
    wrap(concurrent.futures.ProcessPoolExecutor, "submit", submit)
    # Private, since AnyIO and others have already imported the public function by name.
    wrap(trio._threads, "start_thread_soon", _start_trio_thread, calls_only=True)
    wrap(subprocess.Popen, "__init__", _open_process, calls_only=True)
    wrap(multiprocessing.process.BaseProcess, "start", _start_process, calls_only=True)
    os.register_at_fork(after_in_child=_leave_the_attempt)


# Threads.


def submit(
    tracker: Tracker, original: Callable[..., Future[Any]], /, *args: Any, **options: Any
) -> Future[Any]:
    with detached():  # A worker that the pool starts for this belongs to the pool.
        future = original(*args, **options)
    tracker.watch(future)
    return future


def submit_to_threads(
    tracker: Tracker, original: Any, pool: object, fn: Any, /, *args: Any, **options: Any
) -> Any:
    if any(fn is getattr(socket, name) for name in _LOOKUPS):
        return original(pool, fn, *args, **options)
    if isinstance(pool, _PICKLING_POOLS):
        return submit(tracker, original, pool, fn, *args, **options)
    ledger = current_ledger.get()

    def run() -> Any:
        # A pool carries no context over, and its initializer may have set the thread's own.
        tokens = current_tracker.set(tracker), current_ledger.set(ledger)
        try:
            return fn(*args, **options)
        finally:
            current_tracker.reset(tokens[0])
            current_ledger.reset(tokens[1])

    return submit(tracker, original, pool, run)


def _start_trio_thread(
    tracker: Tracker, original: Any, fn: Callable[[], Any], deliver: Any, name: str
) -> None:
    if name.partition(" ")[0] in _LOOKUPS:  # Trio names a thread after its function.
        original(fn, deliver, name)
        return
    running = Future[None]()
    running.set_running_or_notify_cancel()

    def report(result: object) -> None:
        running.set_result(None)
        deliver(result)

    original(fn, report, name)
    tracker.watch(running)


# Processes.


def marked(tracker: Tracker, env: Mapping[Any, Any] | None) -> dict[Any, Any]:
    return {**(os.environ if env is None else env), tracker.mark(): "1"}


def _open_process(
    tracker: Tracker, original: Any, process: subprocess.Popen[Any], *args: Any, **options: Any
) -> None:
    position = 10  # Of `env`, among Popen's parameters.
    if len(args) > position:
        args = (*args[:position], marked(tracker, args[position]), *args[position + 1 :])
    else:
        options["env"] = marked(tracker, options.get("env"))
    original(process, *args, **options)
    tracker.launched(process.pid)


def _start_process(tracker: Tracker, original: Any, process: Any) -> None:
    tracker.mark()
    original(process)
    tracker.launched(process.pid)


def _leave_the_attempt() -> None:
    """A child forked inside an attempt has none of the threads and loops that served it."""
    if current_ledger.get() is None:
        return
    if (tracker := current()) and (commands := tracker.commands):
        os.environ[commands.mark] = "1"
    for variable in [each for each in contextvars.copy_context() if each.name.startswith("kedi_")]:
        try:
            variable.set(contextvars.Context().run(variable.get))
        except LookupError:  # It has no default.
            variable.set(None)
    # Trio would refuse to start a run, and a signal sent here would wake the parent's loop.
    vars(trio._core._run.GLOBAL_RUN_CONTEXT).clear()
    sniffio.thread_local.name = None
    sniffio.current_async_library_cvar.set(None)
    signal.set_wakeup_fd(-1)
