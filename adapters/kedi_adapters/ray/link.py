"""The owner's line to one Ray actor, from its creation to its confirmed death."""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Self

import attrs
import ray
import trio
from ray.exceptions import ActorUnavailableError, RayError

from kedi_actors import text
from kedi_actors.bridge.crossing import post
from kedi_actors.errors import ProfileError, describe
from kedi_adapters.ray.actor import KediWorker
from kedi_adapters.ray.messages import Brief, Done
from kedi_adapters.ray.packing import pack, unpack

DEATH_SECONDS = 30
LAST_RITES_SECONDS = 0.5

# One call fetches, one posts, and one is left for whatever ends the worker.
_OPTIONS = {"max_concurrency": 3, "max_restarts": 0, "max_task_retries": 0}
_WORKER: Any = ray.remote(KediWorker)


@attrs.frozen
class Hiring:
    """How one profile's actors come and go."""

    _actors: Any

    @classmethod
    def of(cls, options: dict[str, Any], profile: str) -> Self:
        try:
            return cls(_WORKER.options(**({"enable_task_events": False} | options | _OPTIONS)))
        except (TypeError, ValueError) as error:
            raise ProfileError(
                f"Ray refuses the actor options of profile {profile!r}: {error}"
            ) from None

    async def hire(self) -> Any:
        return await trio.to_thread.run_sync(_checked(self._actors.remote))

    async def dismiss(self, actor: Any) -> None:
        """Return once Ray has confirmed that it's dead."""
        await trio.to_thread.run_sync(_checked(ray.kill), actor, abandon_on_cancel=True)
        while True:
            try:
                await call(actor.post, [])
            except ActorUnavailableError:  # Out of reach isn't dead.
                pass
            except RayError:
                return
            await trio.sleep(0.002)


class Link:
    def __init__(self, on_message: Callable[[object], None], on_loss: Callable[[str], None]):
        self._on_message, self._on_loss = on_message, on_loss
        self._outbox, self._unsent = trio.open_memory_channel[bytes](math.inf)
        self.life = trio.CancelScope()
        """The actor is killed when this is cancelled."""
        self._opened = False

    def send(self, message: object) -> None:
        self._outbox.send_nowait(pack(message))

    def kill(self, why: str) -> None:
        if not self.life.cancel_called:
            self.life.cancel()
            self._on_loss(why)

    @trio.lowlevel.enable_ki_protection
    async def run(self, hiring: Hiring, brief: Brief, on_death: Callable[[], None]) -> None:
        # Shielded because a worker ends only through `life`, and the wait after that is bounded.
        with trio.CancelScope(shield=True):
            try:
                actor = await hiring.hire()
            except Exception as error:
                self.kill(_reason(error))
                on_death()
                return
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._until_broken, self._write, actor, brief)
                nursery.start_soon(self._until_broken, self._read, actor)
                with self.life:
                    await trio.sleep_forever()
                # With Ray shut down, nothing can confirm the death, and the ledger says so.
                with trio.move_on_after(DEATH_SECONDS), suppress(ConnectionError):
                    if self._opened:
                        with trio.move_on_after(LAST_RITES_SECONDS), suppress(RayError):
                            await call(actor.kill_strays)
                    await hiring.dismiss(actor)
                    on_death()
                nursery.cancel_scope.cancel()

    @trio.lowlevel.enable_ki_protection
    async def _until_broken(self, pump: Callable[..., Awaitable[None]], *args: Any) -> None:
        try:
            await pump(*args)
        except Exception as error:
            self.kill(_reason(error))

    async def _write(self, actor: Any, brief: Brief) -> None:
        await call(actor.open, brief)
        self._opened = True
        # One call at a time, since Ray doesn't order the calls of a threaded actor.
        async for first in self._unsent:
            queued = self._unsent.statistics().current_buffer_used
            await call(actor.post, [first, *(self._unsent.receive_nowait() for _ in range(queued))])

    async def _read(self, actor: Any) -> None:
        while True:
            for message in map(unpack, await call(actor.fetch)):
                if isinstance(message, Done):
                    return self.kill(message.why)
                self._on_message(message)


async def call(method: Any, *args: object) -> Any:
    """Await an actor's method without holding a thread."""
    token, done = trio.lowlevel.current_trio_token(), trio.Event()
    reference = _checked(method.remote)(*args)
    future = reference.future()
    future.add_done_callback(lambda _: post(token, done.set))
    await done.wait()
    return future.result()


def _checked(fn: Callable[..., Any]) -> Callable[..., Any]:
    if not ray.is_initialized():  # Any call would start a new Ray, with all of its defaults.
        raise ConnectionError("Ray has been shut down")
    return fn


def _reason(error: Exception) -> str:
    return text.shorten(" ".join(describe(error).split()), 2000)
