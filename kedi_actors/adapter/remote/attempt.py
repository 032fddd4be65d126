"""The owner's end of an attempt that runs in a worker."""

import math
from typing import Any

import attrs
import trio

from kedi_actors.adapter.remote import tracing
from kedi_actors.adapter.remote.messages import Drafts, Failure, Pack
from kedi_actors.bridge import ledger
from kedi_actors.loop.step import Draft
from kedi_actors.loop.turn import Calls, Turn, ends_of
from kedi_actors.loop.values import CallRecord


class Outbox:
    """What is on its way to one worker."""

    def __init__(self, pack: Pack) -> None:
        self.pack, self.drafts = pack, Drafts()
        self._sender, self._unsent = trio.open_memory_channel[bytes](math.inf)

    def put(self, *message: object) -> None:
        self._sender.send_nowait(self.pack(message))

    async def take_all(self) -> list[bytes]:
        first, queued = await self._unsent.receive(), self._unsent.statistics().current_buffer_used
        return [first, *(self._unsent.receive_nowait() for _ in range(queued))]


class RemoteAttempt:
    """One line in the attempt's ledger stands for all that it has in the worker."""

    def __init__(self, turn: Turn, outbox: Outbox, finished: list[tuple[str, str]]) -> None:
        self._outbox, self._finished = outbox, finished
        self._requests, self.calls, _ = ends_of(turn)
        self._for_drive, self._news = trio.open_memory_channel[Any](math.inf)
        self._asked: dict[int, trio.CancelScope] = {}
        self._running: dict[str, tuple[str, CallRecord, trio.Event]] = {}
        self.work, self.ended = ledger.begin("the worker", self._stop), trio.Event()
        self.calls.use_worker(self._run_tool)
        outbox.put("begin", turn.run.run_id)

    async def drive(self, turn: Turn) -> None:
        self._requests = ends_of(turn)[0]  # A compaction's turn has a step of its own.
        # By default, the run's folder is this process's.
        self._outbox.put("drive", attrs.evolve(turn.run, cwd=turn.run.cwd), tracing.carry())
        try:
            async with trio.open_nursery() as nursery:
                while (news := await self._news.receive())[0] != "returned":
                    match news:
                        case "ask", number, *call:
                            self._asked[number] = trio.CancelScope()
                            nursery.start_soon(self._answer, number, *call)
                        case "withdraw", number if number in self._asked:
                            self._asked[number].cancel()
                nursery.cancel_scope.cancel()
        except BaseException:
            self._stop()  # An ancestor's native stop may keep the ledger from asking for a while.
            raise
        if (problem := news[1]) is not None:
            raise problem.error() if isinstance(problem, Failure) else problem

    def hear(self, message: Any) -> None:
        """Results and what the adapter tells take effect here, also once `drive` is cancelled."""
        match message:
            case "tell", method, args:
                self._method(method)(*args)
            case "tool_ended", call_id, result, attachments if call_id in self._running:
                name, call, ended = self._running.pop(call_id)
                if isinstance(result, Failure):
                    call.crash(result.error())
                else:
                    call.succeed(result, attachments)
                    self._finished.append((name, result))
                ended.set()
            case _:
                self._for_drive.send_nowait(message)

    def end(self) -> None:
        self.ended.set()
        self.work.end()

    def _method(self, name: str) -> Any:
        return getattr(self.calls if name in vars(Calls) else self._requests, name)

    async def _answer(self, number: int, method: str, args: Any, kwargs: Any) -> None:
        outbox = self._outbox
        with self._asked[number]:
            try:
                value = await self._method(method)(*args, **kwargs)
                value = outbox.drafts.shorten(value) if isinstance(value, Draft) else value
                outbox.put("answer", number, value)
            except Exception as error:
                outbox.put("answer", number, Failure.of(error, outbox.pack))
        del self._asked[number]

    async def _run_tool(self, name: str, call: CallRecord, arguments: dict[str, Any]) -> None:
        packed, info = self._outbox.pack(arguments), attrs.evolve(call.info(), deps=None)
        call.begin()
        self._running[info.call_id] = name, call, (ended := trio.Event())
        self._outbox.put("run_tool", name, packed, info, tracing.carry())
        await ended.wait()

    def _stop(self) -> None:
        if not self.ended.is_set():  # A worker ignores a second one.
            self._outbox.put("stop")
