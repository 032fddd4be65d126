"""The worker's end: connect the adapter, run one attempt after another, and stop what was kept."""

import contextvars
import inspect
import itertools
import math
import os
import pickle
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, cast

import attrs
import psutil
import trio

from kedi_actors.actors.attempt import Attempt, is_failure
from kedi_actors.adapter.remote import tracing
from kedi_actors.adapter.remote.messages import Drafts, Failure, Pack, ShortDraft
from kedi_actors.bridge.crossing import post
from kedi_actors.bridge.host import Host, Library, current_host
from kedi_actors.bridge.ledger import Work
from kedi_actors.bridge.service import Serve, Service
from kedi_actors.bridge.trio_thread import TrioThread
from kedi_actors.errors import ProfileError, describe
from kedi_actors.loop.turn import Calls, Requests, RunFacts, Turn
from kedi_actors.loop.values import RunInfo
from kedi_actors.processes import commands
from kedi_actors.redaction import redact
from kedi_actors.transcript import Attachment

KEPT_SECONDS = 0.25  # Less than the owner waits after an abort.
_numbers = itertools.count()  # Across attempts, so that a late answer finds nobody.


class Worker:
    """To its attempts it's the task, except that input, outcomes and deadlines are the owner's."""

    _attempt: Attempt | None = None
    _kept: Service | None = None

    def __init__(self, send: Callable[[bytes], object], pack: Pack) -> None:
        self._send, self.pack, self._sending = send, pack, threading.Lock()
        self._for_trio, self._inbox = trio.open_memory_channel[Any](math.inf)
        self._kept_ended = threading.Event()

    # On any thread.

    def serve(self, receive: Callable[[], bytes]) -> None:
        """Reading has a thread to itself, so a tool that blocks Trio can't hold up an abort."""
        drafts, self._thread = Drafts(), TrioThread("kedi-worker", self._on_exit)
        post(self._thread.token, trio.lowlevel.spawn_system_task, self._run)
        try:
            while (message := pickle.loads(receive())) != ("abort",):
                if isinstance(message[-1], ShortDraft):
                    message = *message[:-1], drafts.restore(message[-1])
                post(self._thread.token, self._for_trio.send_nowait, message)
        except Exception as error:
            self.crash(error)
        else:
            self._give_up("It was told to abort.")

    def send(self, *message: object) -> None:
        packed = self.pack(message)
        with self._sending, suppress(OSError):  # If the owner is gone, `receive` will say so.
            self._send(packed)

    def crash(self, error: BaseException) -> None:
        self._give_up(f"It failed with {redact(describe(error))}")

    def _on_exit(self) -> None:
        try:
            tracing.flush()
        finally:
            self._give_up("Its event loop has ended. Its logs may say why.")

    def _give_up(self, why: str) -> None:
        """Kill what would outlive this process's group, such as a harness or a tool's daemon."""
        for work in self._attempt.ledger if self._attempt else ():
            work.insist()
        for process in psutil.Process().children(recursive=True):
            with suppress(OSError, psutil.Error):  # It has just exited.
                if os.getpgid(process.pid) != os.getpgrp():
                    process.kill()
        commands.wait_until_ended()
        if self._kept:  # Its process is gone, but it may still have files to remove.
            post(self._thread.token, self._kept.scope.cancel)
            self._kept_ended.wait(KEPT_SECONDS)
        self.send("done", why)

    # On Trio.

    async def _run(self) -> None:
        try:
            await self._connect(*(await self._inbox.receive())[1:])
        except Exception as error:
            self.send("ready", Failure.of(error, self.pack))
        else:
            self.send("ready", None)
            async with trio.open_nursery() as self._nursery:
                while (message := await self._inbox.receive()) != ("quit",):
                    if message[0] == "begin":  # Anything else was late for the last attempt.
                        await self._run_attempt(message[1])
                if self._kept:
                    self._kept.scope.cancel()
        self._thread.stop()

    async def _connect(self, profile: bytes, deps: bytes, library: Library) -> None:
        # The stock loop on a thread: it's the faster bridge, and leaves a transport's own alone.
        current_host.set(Host(library, self._thread.token, "thread"))
        try:
            self._adapter, self._setup = pickle.loads(profile)
            self._deps = pickle.loads(deps)
        except Exception as error:
            raise ProfileError(
                f"The worker can't load the profile or deps: {describe(error)}. Install their "
                "modules wherever workers run, or ship them there, as with Ray's runtime_env."
            ) from error
        self._connection = await self._adapter.open(self._setup)

    async def _run_attempt(self, run_id: str) -> None:
        """The owner keeps the time: if this doesn't end within its bound, the worker is killed."""
        self._attempt = Attempt(run_id, 0, cast(Any, None), cast(Any, self))
        await self._attempt.run(self._obey)
        self.send("stopped")

    async def _obey(self, attempt: Attempt) -> None:
        owner = _Owner(self, attempt)
        while (message := await self._inbox.receive()) != ("stop",):
            match message:
                case "answer", number, value:
                    owner.hear(number, value)
                case "drive", run, trace:
                    attempt.spawn(self._drive, attempt, owner, run, trace)
                case "run_tool", name, arguments, info, trace:
                    call = _Call(self, attempt, attrs.evolve(info, deps=self._deps))
                    attempt.start_call(name, self._run_tool, name, call, arguments, trace)
        attempt.fence.cause = "its owner stopped it"
        for number in list(owner.waiting):
            owner.hear(number, None)
        if stop := attempt.stop:
            attempt.cancel_calls()
            try:
                await stop()
            except BaseException as error:  # Only the worker's death can confirm the stop now.
                self.crash(error)
        attempt.cancel()
        for work in attempt.ledger:
            work.cancel()

    async def _drive(self, attempt: Attempt, owner: Any, run: RunFacts, trace: Any) -> None:
        tracing.adopt(trace)
        turn = Turn(run, self._setup, self._connection, current_host.get(), owner, owner, attempt)
        failure = None
        try:
            await self._adapter.drive(turn)
        except BaseException as error:
            failure = Failure.of(error, self.pack) if is_failure(error) else None
        if not attempt.fence.cause:
            self.send("returned", failure)

    async def _run_tool(
        self, name: str, call: "_Call", arguments: bytes, trace: Any, on_end: Any
    ) -> None:
        tracing.adopt(trace)
        try:
            await self._setup.bodies[name](call, pickle.loads(arguments))
        except BaseException as error:  # A tool that calls sys.exit() fails only itself.
            if is_failure(error):
                call.crash(error)
        on_end()

    def check_joined(self) -> None:
        if self._attempt and not self._attempt.ledger:
            self._attempt.close()

    def keep(self, serve: Serve[Any]) -> Service:
        if self._kept is None or self._kept.ended.is_set():
            self._kept, self._kept_ended = Service(Work("", "the backend")), threading.Event()
            run = partial(self._kept.run, serve, self._kept_ended.set)
            # In an empty context, so that what it starts is charged to no attempt.
            contextvars.Context().run(self._nursery.start_soon, run)
        return self._kept


@attrs.define(eq=False)
class _Owner:
    """Stands for `Requests` and `Calls`, and passes each call of theirs to the owner."""

    _worker: Worker
    _attempt: Attempt
    waiting: dict[int, trio.MemorySendChannel[Any]] = attrs.Factory(dict)

    def __getattr__(self, name: str) -> Any:
        method = getattr(Calls if name in vars(Calls) else Requests, name)
        return partial(self._ask if inspect.iscoroutinefunction(method) else self._tell, name)

    def hear(self, number: int, value: object) -> None:
        if waiter := self.waiting.pop(number, None):
            waiter.send_nowait(value)

    def _tell(self, method: str, /, *args: Any) -> None:
        if not self._attempt.closed:
            self._worker.send("tell", method, args)

    async def _ask(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        self._attempt.fence.check()
        self._worker.send("ask", number := next(_numbers), method, args, kwargs)
        self.waiting[number], answer = trio.open_memory_channel[Any](1)
        try:
            value = await answer.receive()
        finally:
            if self.waiting.pop(number, None):
                self._worker.send("withdraw", number)
        self._attempt.fence.check()
        if isinstance(value, Failure):
            raise value.error()
        return value


@attrs.frozen
class _Call:
    """See `CallRecord`. A result leaves from the tool's own thread."""

    _worker: Worker
    _attempt: Attempt
    _info: RunInfo

    def info(self) -> RunInfo:
        return self._info

    def begin(self) -> None:
        self._attempt.fence.check()

    def succeed(self, result: str | Failure, attachments: tuple[Attachment, ...] = ()) -> None:
        self._worker.send("tool_ended", self._info.call_id, result, attachments)

    def crash(self, error: BaseException) -> None:
        self.succeed(Failure.of(error, self._worker.pack))
