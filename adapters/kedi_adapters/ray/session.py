"""A worker's life: connect the adapter, run one attempt after another, and stop what was kept."""

import contextvars
from collections.abc import Callable
from typing import Any

import attrs
import trio

from kedi_actors.bridge.host import Host, current_host
from kedi_actors.bridge.ledger import Ledger, current_ledger
from kedi_actors.bridge.service import Service
from kedi_actors.errors import ProfileError, describe
from kedi_actors.port import Driver, RunInfo, Serve, Setup
from kedi_adapters.ray import tracing
from kedi_adapters.ray.messages import (
    Answered,
    Begin,
    Brief,
    Done,
    Drive,
    Quit,
    Ran,
    Ready,
    Reply,
    Run,
    Stop,
    Stopped,
)
from kedi_adapters.ray.packing import Failure, unpack
from kedi_adapters.ray.proxy_port import ProxyPort, Send

Inbox = trio.MemoryReceiveChannel[object]


async def serve(brief: Brief, inbox: Inbox, send: Send) -> None:
    # The stock loop on a thread: it's the faster bridge, and leaves Ray's own asyncio alone.
    host = Host(brief.library, trio.lowlevel.current_trio_token(), "thread")
    current_host.set(host)
    try:
        adapter, setup = _unwrap(brief)
        driver = await adapter.connect(setup, host)
    except Exception as error:
        send(Ready(Failure.of(error)))
        await trio.sleep_forever()  # The owner kills it.
    send(Ready(None))
    async with trio.open_nursery() as nursery:
        session = _Session(driver, setup, inbox, send, nursery)
        while not isinstance(message := await inbox.receive(), Quit):
            if isinstance(message, Begin):  # Anything else was late for the last attempt.
                await session.attempt(message)
        if session.kept:
            session.kept.scope.cancel()


def _unwrap(brief: Brief) -> Any:
    try:
        return unpack(brief.parcel)
    except Exception as error:
        raise ProfileError(
            f"The Ray worker can't load the profile: {describe(error)}. Install its modules on "
            "every node, or ship them in Ray's runtime_env."
        ) from error


@attrs.define
class _Session:
    _driver: Driver
    _setup: Setup
    _inbox: Inbox
    _send: Send
    _nursery: trio.Nursery
    kept: Service | None = None

    async def attempt(self, begin: Begin) -> None:
        """The owner keeps the time: if this doesn't end within its bound, the worker is killed."""
        port = ProxyPort(begin.facts, self._send, self._keep)
        emptied = trio.Semaphore(0)
        current_ledger.set(ledger := Ledger(port.run_id, emptied.release))
        async with trio.open_nursery() as driving, trio.open_nursery() as tools:
            while not isinstance(message := await self._inbox.receive(), Stop):
                if isinstance(message, Reply):
                    port.hear(message)
                elif isinstance(message, Drive):
                    driving.start_soon(self._drive, message, port)
                elif isinstance(message, Run):
                    tools.start_soon(self._run, message, port)
            port.fence()
            tools.cancel_scope.cancel()
            if port.stop:
                with trio.CancelScope(shield=True):  # From the tools' cancellation.
                    await self._stop_natively(port.stop)
            driving.cancel_scope.cancel()
            for work in ledger:
                work.cancel()
        while ledger:
            await emptied.acquire()
        port.closed = True
        self._send(Stopped())

    async def _stop_natively(self, stop: Callable[[], Any]) -> None:
        try:
            await stop()
        except Exception as error:  # Only the worker's death can confirm the stop now.
            self._send(Done(f"Its native stop failed with {describe(error)}"))

    async def _drive(self, drive: Drive, port: ProxyPort) -> None:
        tracing.adopt(drive.trace)
        try:
            self._send(Answered(await self._driver(port)))
        except BaseException as error:
            if not port.fenced:
                self._send(Answered(Failure.of(error).redacted()))

    async def _run(self, run: Run, port: ProxyPort) -> None:
        tracing.adopt(run.trace)
        entry, body = _Entry(run, port, self._send), self._setup.bodies[run.tool]
        try:
            await body(entry, unpack(run.arguments))
        except BaseException as error:  # A tool that calls sys.exit() fails only itself.
            if BaseExceptionGroup("", [error]).split(trio.Cancelled)[1]:
                entry.crash(error)

    def _keep(self, serve: Serve[Any]) -> Service:
        if self.kept is None or self.kept.ended.is_set():
            self.kept = Service()
            # In an empty context, so that what it starts is charged to no attempt.
            contextvars.Context().run(self._nursery.start_soon, self.kept.run, serve, lambda: None)
        return self.kept


@attrs.frozen
class _Entry:
    """See `kedi_actors.port.Entry`. A result leaves from the tool's own thread."""

    _run: Run
    _port: ProxyPort
    _send: Send

    def info(self) -> RunInfo:
        return self._run.info

    def begin(self) -> None:
        self._port.check()

    def succeed(self, result: str) -> None:
        self._send(Ran(self._run.number, result))

    def crash(self, error: BaseException) -> None:
        self._send(Ran(self._run.number, Failure.of(error).redacted()))
