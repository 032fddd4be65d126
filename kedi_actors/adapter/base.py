"""The base classes of adapters."""

import abc
import importlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar, overload

import trio

from kedi_actors.bridge.host import Library, current_host
from kedi_actors.bridge.sides import Side
from kedi_actors.bridge.user_code import run_async, runs_on_trio
from kedi_actors.errors import ProfileError
from kedi_actors.loop.turn import Turn, tool_loop
from kedi_actors.loop.values import Request, Setup
from kedi_actors.policy.profile import Profile
from kedi_actors.runtime.backends import Backend
from kedi_actors.runtime.runtime import KediRuntime
from kedi_actors.transcript import Reply

A = TypeVar("A")
T = TypeVar("T")

_loaded: set[str] = set()


async def event_loop(library: Library) -> Side:
    """From Trio, the Trio run or the asyncio loop that serves the application."""
    return await current_host.get().side(library)


def host_library() -> Library:
    """The library that the application runs on."""
    return current_host.get().library


class Adapter(Backend):
    """What `ModelAdapter` and `AgentAdapter` share. Subclass one of those."""

    library: Library | None = None
    """Where its coroutines run: "trio", "asyncio", or by default on the application's library."""
    extra: str | None = None
    """The extra of kedi-actors that `load` tells users to install."""
    _alone: KediRuntime | None = None

    def __init__(self, model: object = None) -> None:
        self.model = model

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        is_base = cls.__module__.startswith("kedi_actors.adapter.")
        if not is_base and not any("name" in vars(base) for base in cls.__mro__):
            cls.name = cls.__name__

    @property
    def supports_stream_events(self) -> bool:
        return self.capabilities.supports_stream_events

    async def connect(self, setup: Setup) -> Any:
        """Build whatever all runs of one profile can share, such as a client.

        It's awaited once for each profile and event loop, before any budget is spent, so it's the
        place to raise `ProfileError` for a missing package, key or model. What it returns is the
        `connection` of each request and turn.
        """

    async def load(self, module: str) -> None:
        """On Trio, import the module that needs the SDK, in a thread so that other runs go on."""
        if module in _loaded:
            return
        try:
            # An import has no effects to wait for, so it may be abandoned.
            await trio.to_thread.run_sync(importlib.import_module, module, abandon_on_cancel=True)
        except ImportError as error:
            extra = f"[{self.extra}]" if self.extra else ""
            raise ProfileError(
                f"The {self.name} adapter can't load its SDK: {error}. In a clone of kedi-actors, "
                f"run: pip install '.{extra}'"
            ) from error
        _loaded.add(module)

    async def invoke(self, prompt: str) -> str:
        """Run one prompt, with no tools, and return the model's text."""
        return (await self._runtime().run("agent", prompt)).task_summary

    @overload
    async def produce(self, prompt: str, output_type: type[T]) -> T: ...
    @overload
    async def produce(self, prompt: str, output_type: object) -> Any: ...
    async def produce(self, prompt: str, output_type: object) -> Any:
        """Run one prompt, with no tools, and return a validated instance of `output_type`."""
        return (await self._runtime().run("agent", prompt, output_type=output_type)).output

    def with_stand_in(self, model: Backend) -> Backend:
        return _StandIn(self, model)

    def open(self, setup: Setup) -> Awaitable[Any]:
        return run_async(partial(self.connect, setup), f"connecting {self.name}", self.library)

    def _runtime(self) -> KediRuntime:
        self._alone = self._alone or KediRuntime([Profile("agent", adapter=self)])
        return self._alone

    def _on_its_library(self, fn: Callable[[A], Awaitable[T]]) -> Callable[[A], Awaitable[T]]:
        return fn if runs_on_trio(self.library) else partial(self._on_asyncio, fn)

    async def _on_asyncio(self, fn: Callable[[A], Awaitable[T]], argument: A) -> T:
        loop = await event_loop("asyncio")
        return await loop.run(partial(fn, argument), f"the {self.name} adapter")


class ModelAdapter(Adapter):
    """For a model that answers one request at a time. The runtime's tool loop does the rest."""

    @abc.abstractmethod
    async def respond(self, request: Request) -> Reply:
        """Send `request` once. Raise `ProviderError` for a failure that may pass."""

    async def ask(self, request: Request) -> Reply:
        """For an adapter that wraps this one: from Trio or asyncio, `respond` where it belongs."""
        return await current_host.get().call(self._on_its_library(self.respond), request)

    def drive(self, turn: Turn) -> Awaitable[None]:
        return tool_loop(turn, self._on_its_library(self.respond))


class AgentAdapter(Adapter):
    """For an SDK or a program that has a loop of its own."""

    @abc.abstractmethod
    async def run(self, turn: Turn) -> None:
        """Drive the SDK until the model has answered.

        Take each request through `turn.next_request` and `turn.send`, and each call through
        `turn.run_calls` or `turn.approve`. This may be cancelled at any await, and is called again
        after a redirect, for late input and for a repair. It needs to keep nothing for that, since
        every request holds the whole conversation.
        """

    def drive(self, turn: Turn) -> Awaitable[None]:
        return self._on_its_library(self.run)(turn)


class _StandIn(Adapter):
    """Runs a local model under an adapter's name, so that the same profiles are refused."""

    def __init__(self, adapter: Backend, model: Backend) -> None:
        self.name, self.capabilities, self._model = adapter.name, adapter.capabilities, model
        self.manages_context, self.effort_setting = model.manages_context, adapter.effort_setting
        self.has_shell, self.uses_result_tool = adapter.has_shell, model.uses_result_tool

    @property
    def format(self) -> str:
        return self._model.format

    def open(self, setup: Setup) -> Awaitable[Any]:
        return self._model.open(setup)

    def drive(self, turn: Turn) -> Awaitable[None]:
        return self._model.drive(turn)
