"""A job: one coroutine on an asyncio loop, with every task that it starts.

asyncio has no nurseries, so the loop's task factory tells a job about its tasks. Its threads and
processes go to its tracker. A job is either a call of a user's function, whose leftovers are
released when it returns, or an adapter's, whose leftovers last until the attempt ends.
"""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeAlias, TypeVar

import anyio
import outcome
import sniffio
import trio

from kedi_actors.bridge import tracker
from kedi_actors.bridge.crossing import post, post_to_loop

T = TypeVar("T")

Task: TypeAlias = asyncio.Task[Any]

_current: contextvars.ContextVar["Job[Any] | None"] = contextvars.ContextVar(
    "kedi_job", default=None
)


class Job(Generic[T]):
    """`run` and `cancel` belong to Trio. Everything else happens on the loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop, label: str, is_call: bool) -> None:
        self._loop, self._label = loop, label
        self._token = trio.lowlevel.current_trio_token()
        self._tracker = tracker.Tracker(f"{label} (asyncio)", is_call=is_call)
        self._returned = trio.Event()
        self._outcome: outcome.Outcome[T] | None = None
        self._cancel_requested = self._cancelling = self._released = False
        self._root: Task | None = None
        self._cancel_root: Callable[[], object] | None = None
        self._scopes: tuple[anyio.CancelScope, anyio.CancelScope] | None = None
        self._creators: dict[Task, Task | None] = {}
        """Every live task, with the one that created it."""
        self._created: dict[Task | None, dict[Task, None]] = {}
        """The same by creator, with those that have outlived theirs under None."""
        self._shielded: set[Task] | tuple[()] = ()

    async def run(self, fn: Callable[[], Awaitable[T]]) -> T:
        await trio.lowlevel.checkpoint_if_cancelled()
        work = self._tracker.begin(self.cancel)
        work.insist = self._insist
        try:
            self._loop.call_soon_threadsafe(self._start, fn, context=contextvars.copy_context())
        except RuntimeError:  # The loop is closed.
            work.end()
            raise
        try:
            await self._returned.wait()
        except BaseException:
            self.cancel()  # The job stays in the ledger until the last of it has ended.
            raise
        if self._outcome is None:
            await trio.lowlevel.checkpoint_if_cancelled()
            raise RuntimeError(
                f"The asyncio task of {self._label} was cancelled, not by the runtime."
            )
        return self._outcome.unwrap()

    def cancel(self) -> None:
        """Only once, since asyncio would deliver a second one in the middle of the cleanup."""
        if not self._cancel_requested:
            self._cancel_requested = True
            self._tracker.before_cancel()
            post_to_loop(self._loop, self._cancel)

    def _insist(self) -> None:
        self._tracker.kill()
        post_to_loop(self._loop, self._cancel_all)

    def _start(self, fn: Callable[[], Awaitable[T]]) -> None:
        _current.set(self)
        tracker.current_tracker.set(self._tracker)
        sniffio.current_async_library_cvar.set(None)
        self._root = self._loop.create_task(self._main(fn))
        self._track(self._root, None)

    async def _main(self, fn: Callable[[], Awaitable[T]]) -> None:
        # An eager task factory gets here before `_start` has seen the task.
        self._root = root = asyncio.current_task()
        assert root
        self._track(root, None)
        with anyio.CancelScope() as outer, anyio.CancelScope() as inner:
            self._scopes = outer, inner
            try:
                self._outcome = outcome.Value(await fn())
            except (asyncio.CancelledError, GeneratorExit):
                raise
            except BaseException as error:  # Even SystemExit, which would stop the loop.
                self._outcome = outcome.Error(error)
            finally:
                # A call that finished before the cancellation could reach it wasn't cut off.
                if self._tracker.is_call and not (self._cancelling and root.cancelling()):
                    self._released = True

    def _track(self, task: Task, creator: Task | None) -> None:
        if task in self._creators or self._released:
            return
        creator = creator if creator in self._creators else None
        self._creators[task] = creator
        self._created.setdefault(creator, {})[task] = None
        task.add_done_callback(self._task_ended)
        if self._cancelling and creator is None:
            self._loop.call_soon(self._wind_up)

    def _task_ended(self, task: Task) -> None:
        if task in self._creators:
            self._created.get(self._creators.pop(task), {}).pop(task, None)
            for orphan in self._created.pop(task, ()):
                self._creators[orphan] = None
                self._created.setdefault(None, {})[orphan] = None
            self._wind_up()
        # The ledger hears first, so that a job that left nothing is off it when `run` returns.
        if task is self._root:
            self._root = None  # Its context holds this job, so that would be a cycle.
            post(self._token, self._returned.set)

    def _wind_up(self) -> None:
        """Once the coroutine has ended, deal with its tasks, and after them with the rest."""
        if self._root in self._creators:
            return
        if self._released:
            self._creators.clear()
            self._created.clear()
            self._tracker.release()
            return
        if self._cancelling:
            # A task whose creator is alive is its creator's to cancel. Cancelling it here as well
            # would land in the middle of its cleanup.
            for task in self._created.pop(None, ()):
                if not (task.cancelling() or self._is_spared(task)):
                    task.cancel()
        if not self._creators:
            if self._cancelling:
                self._tracker.stop()
            self._tracker.join()

    def _cancel(self) -> None:
        self._cancelling = True
        # Noted now, because a shield leaves no trace once its waiter has been cancelled.
        self._shielded = set(filter(self._is_spared, self._creators))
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
        self._wind_up()

    def _cancel_only_once(self, before: int, looks: int) -> None:
        """AnyIO would go on cancelling every await, which asyncio cleanup code doesn't expect."""
        assert self._scopes
        if self._root and self._root.cancelling() > before:
            self._scopes[1].shield = True
        elif looks:  # It's about to run. If it's inside a shield, it expects AnyIO's way.
            self._loop.call_soon(self._cancel_only_once, before, looks - 1)

    def _cancel_all(self) -> None:
        spared = set()
        for task, creator in self._creators.items():  # Each comes after its creator.
            if creator in spared or self._is_spared(task):
                spared.add(task)
            else:
                task.cancel()

    def _is_spared(self, task: Task) -> bool:
        if not self._tracker.is_call:
            return False
        return self._released or task in self._shielded or _is_under_shield(task)


def _is_under_shield(future: asyncio.Future[Any]) -> bool:
    """Whether anyone awaits it through `asyncio.shield`. Only its private callbacks show that."""
    callback: Any
    for callback, _ in future._callbacks or ():
        name = getattr(callback, "__qualname__", "")
        if name.startswith("shield.<locals>."):
            return True
        if name.startswith("gather.<locals>."):
            gathering = callback.__closure__[callback.__code__.co_freevars.index("outer")]
            if gathering.cell_contents and _is_under_shield(gathering.cell_contents):
                return True
    return False


def cancel_with(cancel: Callable[[], object]) -> None:
    """Have the current job's coroutine stopped through its SDK's own cancellation."""
    if job := _current.get():
        job._cancel_root = cancel


def report_tasks(loop: asyncio.AbstractEventLoop) -> None:
    """Make `loop` tell each job of the tasks that it creates."""
    make_task: Callable[..., Any] | None = loop.get_task_factory()

    def task_factory(loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
        context = options.get("context")
        job = _current.get() if context is None else context.get(_current)
        tracked = job and job._loop is loop and job._tracker is tracker.current(context)
        if make_task:
            task = make_task(loop, coro, **options)
        else:
            task = asyncio.Task(coro, loop=loop, **options)
        if job and tracked:
            job._track(task, asyncio.current_task(loop))
        return task

    loop.set_task_factory(task_factory)
