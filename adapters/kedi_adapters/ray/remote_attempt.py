"""The owner's end of an attempt that runs in a worker: the real port, and the journal."""

import itertools
import math
from typing import Any

import trio

from kedi_actors.bridge import ledger
from kedi_actors.port import Answer, Entry, Port
from kedi_adapters.ray import tracing
from kedi_adapters.ray.link import Link
from kedi_adapters.ray.messages import (
    Answered,
    Ask,
    Begin,
    Drive,
    Ran,
    Reply,
    Run,
    Stop,
    Tell,
    Withdraw,
)
from kedi_adapters.ray.packing import Failure, pack

_FACTS = [name for name, member in vars(Port).items() if isinstance(member, property)]


class RemoteAttempt:
    """One line in the attempt's ledger stands for all that it has in the worker."""

    def __init__(self, port: Port, link: Link, finished: list[tuple[str, str]]) -> None:
        self.port, self._link, self._finished = port, link, finished
        self.ended = self._stopping = False
        self._for_driver, self._news = trio.open_memory_channel[object](math.inf)
        self._asked: dict[int, trio.CancelScope] = {}
        self._running: dict[int, tuple[str, Entry, trio.Event]] = {}
        self._numbers = itertools.count()
        link.send(Begin({name: getattr(port, name) for name in _FACTS}))
        self._work = ledger.begin("the Ray worker", self._stop)

    async def drive(self) -> Answer:
        self._link.send(Drive(tracing.carry()))
        try:
            async with trio.open_nursery() as nursery:
                while not isinstance(news := await self._news.receive(), Answered | Exception):
                    if isinstance(news, Ask):
                        scope = self._asked[news.number] = trio.CancelScope()
                        nursery.start_soon(self._reply, news, scope)
                    elif isinstance(news, Withdraw) and news.number in self._asked:
                        self._asked[news.number].cancel()
                nursery.cancel_scope.cancel()
        except BaseException:
            self._stop()  # An ancestor's native stop may keep the ledger from asking for a while.
            raise
        if isinstance(news, Exception):
            raise news
        if isinstance(news.answer, Failure):
            raise news.answer.error()
        return news.answer

    async def _reply(self, ask: Ask, scope: trio.CancelScope) -> None:
        with scope:
            try:
                value = await getattr(self.port, ask.method)(*ask.args, **ask.kwargs)
                self._link.send(Reply(ask.number, value))
            except Exception as error:
                self._link.send(Reply(ask.number, Failure.of(error)))
        del self._asked[ask.number]

    async def run_tool(self, name: str, entry: Entry, arguments: dict[str, Any]) -> None:
        run = Run(next(self._numbers), name, pack(arguments), entry.info(), tracing.carry())
        entry.begin()
        ended = trio.Event()
        self._running[run.number] = name, entry, ended
        self._link.send(run)
        await ended.wait()

    def hear(self, message: object) -> None:
        """Results and what the adapter tells take effect here, also once the driver is gone."""
        if isinstance(message, Tell):
            getattr(self.port, message.method)(*message.args, **message.kwargs)
        elif not isinstance(message, Ran):
            self._for_driver.send_nowait(message)
        elif message.number in self._running:
            name, entry, ended = self._running.pop(message.number)
            if isinstance(message.result, Failure):
                entry.crash(message.result.error())
            else:
                entry.succeed(message.result)
                self._finished.append((name, message.result))
            ended.set()

    def lose(self, error: Exception) -> None:
        self._for_driver.send_nowait(error)

    def end(self) -> None:
        self.ended = True
        self._work.end()

    def _stop(self) -> None:
        if not self._stopping:
            self._stopping = True
            self._link.send(Stop())
