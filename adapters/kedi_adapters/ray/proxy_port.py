"""The port as a worker's adapter sees it."""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import trio

from kedi_actors.bridge.service import Service
from kedi_actors.errors import ScopeClosed, describe
from kedi_actors.port import Port, Serve, Stop
from kedi_adapters.ray.messages import Ask, Done, Reply, Tell, Withdraw
from kedi_adapters.ray.packing import Failure, pack, unpack

Send: TypeAlias = Callable[[object], None]

_numbers = itertools.count()  # Across attempts, so that a late reply finds nobody.


class ProxyPort:
    """Answers what belongs to the worker, and passes every other call of `Port` to the owner."""

    def __init__(
        self, facts: dict[str, Any], send: Send, keep: Callable[[Serve[Any]], Service]
    ) -> None:
        self._facts, self._send, self._keep = facts, send, keep
        self._waiting: dict[int, trio.MemorySendChannel[Any]] = {}
        self.stop: Stop | None = None
        self.fenced = self.closed = False

    def __getattr__(self, name: str) -> Any:
        if isinstance(member := getattr(Port, name), property):
            return self._facts[name]
        return functools.partial(
            self._ask if inspect.iscoroutinefunction(member) else self._tell, name
        )

    @functools.cached_property
    def state(self) -> Any:
        return self._facts["state"] and unpack(self._facts["state"])

    def save(self, state: Any) -> None:
        self.state = state
        try:
            self._tell("save", None if state is None else pack(state))
        except Exception as error:
            self._send(Done(f"Its adapter's resume state can't be pickled: {describe(error)}"))

    async def keep(self, serve: Serve[Any]) -> Any:
        self.check()
        return await self._keep(serve).offered()

    @contextmanager
    def native_stop(self, stop: Stop) -> Iterator[None]:
        self.check()
        self.stop = stop
        try:
            yield
        finally:
            self.stop = None

    def check(self) -> None:
        if self.fenced:
            raise ScopeClosed(f"This attempt of {self.run_id} was stopped, so it can't go on.")

    def fence(self) -> None:
        self.fenced = True
        for number in list(self._waiting):
            self.hear(Reply(number, None))

    def hear(self, reply: Reply) -> None:
        if waiter := self._waiting.pop(reply.number, None):
            waiter.send_nowait(reply.value)

    def _tell(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        if not self.closed:
            self._send(Tell(method, args, kwargs))

    async def _ask(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        self.check()
        number = next(_numbers)
        self._send(Ask(number, method, args, kwargs))
        self._waiting[number], reply = trio.open_memory_channel[Any](1)
        try:
            value = await reply.receive()
        finally:
            if self._waiting.pop(number, None):
                self._send(Withdraw(number))
        self.check()
        if isinstance(value, Failure):
            raise value.error()
        return value
