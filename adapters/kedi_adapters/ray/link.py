"""The Ray actor that is a worker, and the owner's line to it."""

import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import attrs
import ray
import trio
from ray.exceptions import ActorUnavailableError, RayError

from kedi_actors.adapter import serve_worker
from kedi_adapters.ray.packing import pack

# One call fetches, one posts, and one is left to ask whether it's dead.
_OPTIONS = {"max_concurrency": 3, "max_restarts": 0, "max_task_retries": 0}


class KediWorker:
    """Two queues in front of a worker. Ray calls it from several threads."""

    def __init__(self) -> None:
        self._inbox, self._outbox = queue.SimpleQueue[bytes](), queue.SimpleQueue[bytes]()
        ends = self._inbox.get, self._outbox.put, pack
        # A daemon, since a worker ends by being killed.
        threading.Thread(target=serve_worker, args=ends, name="kedi-inbox", daemon=True).start()

    def post(self, messages: list[bytes]) -> None:
        for message in messages:
            self._inbox.put(message)

    def fetch(self) -> list[bytes]:
        """Wait until there is something to say, and return all of it."""
        first = self._outbox.get()
        return [first, *(self._outbox.get() for _ in range(self._outbox.qsize()))]


_WORKER: Any = ray.remote(KediWorker)


def actors(options: dict[str, Any]) -> Any:
    return _WORKER.options(**({"enable_task_events": False} | options | _OPTIONS))


@attrs.frozen
class ActorLink:
    _actor: Any

    @classmethod
    async def start(cls, actors: Any) -> Self:
        return cls(await trio.to_thread.run_sync(_checked(actors.remote)))

    async def send(self, messages: list[bytes]) -> None:
        await call(self._actor.post, messages)

    async def receive(self) -> list[bytes]:
        messages: list[bytes] = await call(self._actor.fetch)
        return messages

    async def kill(self) -> None:
        # Abandoned if Ray hangs, and the death then stays unconfirmed.
        await trio.to_thread.run_sync(_checked(ray.kill), self._actor, abandon_on_cancel=True)
        with suppress(RayError):
            while True:
                with suppress(ActorUnavailableError):  # Out of reach isn't dead.
                    await self.send([])
                await trio.sleep(0.002)


async def call(method: Any, *args: object) -> Any:
    """Await an actor's method without holding a thread."""
    token, done = trio.lowlevel.current_trio_token(), trio.Event()

    def wake(_: object) -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(done.set)

    reference = _checked(method.remote)(*args)
    future = reference.future()
    future.add_done_callback(wake)
    await done.wait()
    return future.result()


def _checked(fn: Callable[..., Any]) -> Callable[..., Any]:
    if not ray.is_initialized():  # Any call would start a new Ray, with all of its defaults.
        raise ConnectionError("Ray has been shut down")
    return fn
