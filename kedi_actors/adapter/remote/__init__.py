"""Another adapter, and a profile's tools, run in a worker: a process that serves one task.

The owner's end is `slot` and `attempt`, and the other is `worker`. They exchange `messages` in
order, so whatever a worker did before it says "stopped" has reached the owner by then. Each end is
imported on first use, as most programs need neither.
"""

import abc
import copy
from collections.abc import Callable
from functools import partial
from typing import Self

import attrs

from kedi_actors.adapter.base import AgentAdapter
from kedi_actors.adapter.remote.messages import Link, Pack
from kedi_actors.bridge.threads import run_in_thread
from kedi_actors.errors import ProfileError, describe
from kedi_actors.loop.turn import Turn
from kedi_actors.loop.values import Setup
from kedi_actors.policy.prices import ModelName
from kedi_actors.runtime.backends import Backend, LazyAdapter


class RemoteAdapter(AgentAdapter):
    """Runs `adapter` and the profile's tools in a worker. A subclass brings the transport."""

    library = "trio"

    def __init__(self, adapter: Backend | LazyAdapter) -> None:
        inner: object = adapter.resolve() if isinstance(adapter, LazyAdapter) else adapter
        if not isinstance(inner, Backend) or isinstance(inner, RemoteAdapter):
            kind = type(self).__name__
            raise ProfileError(
                f"{kind} takes the adapter to run in the worker, not {inner!r}. "
                f"Write {kind}(PydanticAdapter())."
            )
        super().__init__(inner.model)
        self.name = f"{self.name}:{inner.name}"
        self._wrap(inner)

    @abc.abstractmethod
    async def start_worker(self) -> Link:
        """Have a new process call `serve_worker`. This isn't cancelled, so don't wait for it."""

    @abc.abstractmethod
    def pack(self, value: object) -> bytes:
        """Pickle a value that may hold closures, as `cloudpickle.dumps` does."""

    @property
    def format(self) -> str:
        return self.inner.format

    def identify(self, model: object) -> ModelName | None:
        return self.inner.identify(model)

    def context_window(self, setup: Setup) -> int | None:
        return self.inner.context_window(setup)

    def max_tools(self, model: object) -> int | None:
        return self.inner.max_tools(model)

    def with_stand_in(self, model: Backend) -> Self:
        (other := copy.copy(self))._wrap(self.inner.with_stand_in(model))
        return other

    async def connect(self, setup: Setup) -> bytes:
        # Not charged, since pickling has no effects to wait for.
        return await run_in_thread(partial(self._pack_profile, setup), "pickling", charged=False)

    async def run(self, turn: Turn) -> None:
        from kedi_actors.adapter.remote.slot import WorkerSlot

        await WorkerSlot.run(turn, self.start_worker, self.pack)

    def _wrap(self, inner: Backend) -> None:
        if inner.has_own_agent:
            raise ProfileError(
                f"{type(self).__name__} can't run an adapter that was given agent=, since the "
                "agent's tools and deps belong to this process. Run that adapter here."
            )
        self.inner, self.capabilities = inner, inner.capabilities
        self.takes_model, self.has_shell = inner.takes_model, inner.has_shell
        self.uses_result_tool, self.manages_context = inner.uses_result_tool, inner.manages_context
        self.effort_setting = inner.effort_setting

    def _pack_profile(self, setup: Setup) -> bytes:
        inner, setup = copy.copy(self.inner), attrs.evolve(setup, settings=dict(setup.settings))
        vars(inner).pop("_alone", None)  # The runtime behind its `invoke`.
        parts: dict[str, object] = {f"the tool {n!r}": b for n, b in setup.bodies.items()}
        parts |= {"its model": setup.model, "one of its settings": setup.settings}
        # Each part is tried alone, to name it, and then all go as one, so that they keep sharing.
        for name, part in {**parts, "its adapter": (inner, setup)}.items():
            try:
                packed = self.pack(part)
            except Exception as error:
                raise ProfileError(
                    f"Profile {setup.profile!r} can't be sent to a worker, because {name} can't be "
                    f"pickled: {describe(error)}. Name models by string, and have tools open their "
                    "own clients, files and locks."
                ) from error
        return packed


def serve_worker(receive: Callable[[], bytes], send: Callable[[bytes], object], pack: Pack) -> None:
    """Be a worker, until `receive` raises or the owner is about to kill this process.

    `receive` blocks for the owner's next message. `send` is called by one thread at a time.
    """
    from kedi_actors.adapter.remote.worker import Worker

    Worker(send, pack).serve(receive)
