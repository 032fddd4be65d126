"""A job: one coroutine on an asyncio loop, with every task and thread that it starts.

asyncio has no nurseries, so the loop is taught to tell a job about what it spawns: a task factory
reports tasks, and `run_in_executor` reports threads. Outside a job both behave as before.
"""

import asyncio
import concurrent.futures
import contextvars
import socket
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

import anyio
import outcome
import sniffio
import trio

from kedi_actors.bridge import ledger
from kedi_actors.bridge.crossing import post, post_to_loop

T = TypeVar("T")

_current: contextvars.ContextVar["Job[Any] | None"] = contextvars.ContextVar(
    "kedi_job", default=None
)


class Job(Generic[T]):
    """`run` and `cancel` belong to Trio. Everything else happens on the loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._token = trio.lowlevel.current_trio_token()
        self._returned = trio.Event()
        self._outcome: outcome.Outcome[T] | None = None
        self._cancel_requested = False
        self._cancelling = False
        self._root: asyncio.Task[None] | None = None
        self._cancel_root: Callable[[], object] | None = None
        self._creators: dict[asyncio.Task[Any], asyncio.Task[Any] | None] = {}
        self._threads = 0
        self._scopes: tuple[anyio.CancelScope, anyio.CancelScope] | None = None

    async def run(self, fn: Callable[[], Awaitable[T]], label: str) -> T:
        await trio.lowlevel.checkpoint_if_cancelled()
        self._loop.call_soon_threadsafe(self._start, fn, context=contextvars.copy_context())
        self._work = ledger.begin(f"{label} (asyncio)", self.cancel)
        self._work.insist = lambda: post_to_loop(self._loop, self._cancel_all)
        try:
            await self._returned.wait()
        except BaseException:
            # Abandoned, not forgotten: the ledger lists the job until the last of it has ended.
            self.cancel()
            raise
        if self._outcome is None:
            await trio.lowlevel.checkpoint_if_cancelled()
            raise RuntimeError(f"The asyncio task of {label} was cancelled, not by the runtime.")
        return self._outcome.unwrap()

    def cancel(self) -> None:
        """Only once, since asyncio would deliver a second one in the middle of the cleanup."""
        if not self._cancel_requested:
            self._cancel_requested = True
            post_to_loop(self._loop, self._cancel)

    def _start(self, fn: Callable[[], Awaitable[T]]) -> None:
        _current.set(self)
        sniffio.current_async_library_cvar.set(None)
        self._root = self._loop.create_task(self._main(fn))
        self._track(self._root, None)

    async def _main(self, fn: Callable[[], Awaitable[T]]) -> None:
        # An eager task factory gets here before `_start` has seen the task.
        self._root = asyncio.current_task()
        assert self._root
        self._track(self._root, None)
        try:
            with anyio.CancelScope() as outer, anyio.CancelScope() as inner:
                self._scopes = outer, inner
                self._outcome = outcome.Value(await fn())
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:  # Even SystemExit, which would stop the loop.
            self._outcome = outcome.Error(error)

    def _track(self, task: "asyncio.Task[Any]", creator: "asyncio.Task[Any] | None") -> None:
        if task not in self._creators:
            self._creators[task] = creator
            task.add_done_callback(self._task_ended)

    def _task_ended(self, task: "asyncio.Task[Any]") -> None:
        del self._creators[task]
        if self._cancelling:
            self._cancel_orphans()
        # The ledger hears first, so that a job that left nothing is off it when `run` returns.
        self._end_if_idle()
        if task is self._root:
            post(self._token, self._returned.set)

    def _thread_ended(self) -> None:
        self._threads -= 1
        self._end_if_idle()

    def _end_if_idle(self) -> None:
        if not self._creators and not self._threads:
            post(self._token, lambda: self._work.end())

    def _cancel(self) -> None:
        self._cancelling = True
        if self._root and not self._root.done():
            before = self._root.cancelling()
            if self._cancel_root:
                self._cancel_root()
            if self._root.cancelling() > before:
                pass
            elif self._scopes and not self._cancel_root:
                # Through AnyIO, or it would break out of a wait for a thread that AnyIO shields.
                self._scopes[0].cancel()
                self._cancel_only_once(before, looks=3)
            else:
                self._root.cancel()
        self._cancel_orphans()

    def _cancel_only_once(self, before: int, looks: int) -> None:
        """AnyIO would go on cancelling every await, which asyncio cleanup code doesn't expect."""
        assert self._root and self._scopes
        if self._root.cancelling() > before:
            self._scopes[1].shield = True
        elif looks:  # It's about to run. If it's inside a shield, it expects AnyIO's way.
            self._loop.call_soon(self._cancel_only_once, before, looks - 1)

    def _cancel_orphans(self) -> None:
        # A task whose creator is alive is its creator's to cancel. Cancelling it here as well
        # would land in the middle of its cleanup.
        for task, creator in list(self._creators.items()):
            if task is not self._root and creator not in self._creators and not task.cancelling():
                task.cancel()

    def _cancel_all(self) -> None:
        for task in list(self._creators):
            task.cancel()


def cancel_with(cancel: Callable[[], object]) -> None:
    """Have the current job's coroutine stopped through its SDK's own cancellation."""
    if job := _current.get():
        job._cancel_root = cancel


def instrument(loop: asyncio.AbstractEventLoop) -> None:
    """Make `loop` report the tasks and threads of its jobs."""
    make_task: Callable[..., Any] | None = loop.get_task_factory()
    run_elsewhere = loop.run_in_executor

    def live(job: Job[Any] | None) -> Job[Any] | None:
        return job if job and job._loop is loop and (job._creators or job._threads) else None

    def task_factory(loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
        context = options.get("context")
        job = live(_current.get() if context is None else context.get(_current))
        if make_task:
            task = make_task(loop, coro, **options)
        else:
            task = asyncio.Task(coro, loop=loop, **options)
        if job:
            job._track(task, asyncio.current_task(loop))
        return task

    def run_in_executor(executor: Any, fn: Callable[..., Any], *args: Any) -> Any:
        job = live(_current.get())
        if job is None:
            return run_elsewhere(executor, fn, *args)
        future = (executor.submit if executor else _submit_to_daemon)(fn, *args)
        # A name lookup has no effects to wait for, and a slow one shouldn't delay a redirect.
        if fn is not socket.getaddrinfo:
            job._threads += 1
            future.add_done_callback(lambda _: post_to_loop(loop, job._thread_ended))
        return asyncio.wrap_future(future, loop=loop)

    loop.set_task_factory(task_factory)
    loop.run_in_executor = run_in_executor  # type: ignore[assignment, method-assign]


def _submit_to_daemon(fn: Callable[..., T], *args: Any) -> concurrent.futures.Future[T]:
    """Like the default executor, except that a stuck call doesn't keep the process alive."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()

    def deliver(result: outcome.Outcome[T]) -> None:
        if isinstance(result, outcome.Error):
            future.set_exception(result.error)
        else:
            future.set_result(result.unwrap())

    trio.lowlevel.start_thread_soon(lambda: fn(*args), deliver)
    return future
