"""What lets the conformance suite run on Ray unchanged, and in seconds.

Its tools close over the test's own events and lists, so each runs in the worker as a stub that
calls back. And a process that has quit cleanly is lent to the next task instead of being killed,
which spares loading the SDK again. PYTEST_RAY_FRESH=1 turns that off.
"""

import contextvars
import functools
import os
import pickle

import attrs
import ray
import trio

from kedi_actors.adapter.remote.messages import Failure
from kedi_adapters import RayAdapter
from kedi_adapters.ray.link import ActorLink, KediWorker, call
from kedi_adapters.ray.packing import pack

_idle = []


class LendingAdapter(RayAdapter):
    def __init__(self, adapter, env):
        super().__init__(adapter)
        self._env = env

    async def connect(self, setup):
        stubs = {name: await _stub_for(body) for name, body in setup.bodies.items()}
        return await super().connect(attrs.evolve(setup, bodies=stubs))

    async def start_worker(self):
        link = _idle.pop() if _idle else await _LentLink.start(_LENT)
        await call(link._actor.prepare, self._env)
        return link


class _Lent(KediWorker):
    def __init__(self):
        self._last = None

    def prepare(self, env):
        os.environ.update(env)
        if self._last:  # Its reader is still waiting.
            self._inbox.put(pack(("abort",)))
            self._outbox.get()
        super().__init__()

    def post(self, messages):
        self._last = messages[-1] if messages else self._last
        super().post(messages)

    def can_be_lent(self):
        return pickle.loads(self._last or pack(())) == ("quit",) and self._outbox.empty()


_LENT = ray.remote(_Lent).options(max_concurrency=3, resources={"far": 1})


class _LentLink(ActorLink):
    async def kill(self):
        if "PYTEST_RAY_FRESH" not in os.environ and await call(self._actor.can_be_lent):
            _idle.append(self)
        else:
            await super().kill()


async def _stub_for(body):
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    serve = functools.partial(trio.serve_listeners, functools.partial(_play, body), [listener])
    trio.lowlevel.spawn_system_task(serve, context=contextvars.Context())
    call_back = functools.partial(_call_back, listener.socket.getsockname()[1])
    return attrs.evolve(body, fn=call_back, is_async=True, library="trio")


async def _call_back(port, arguments):
    """In the worker. Once cancelled, it ends only when the test's function has."""
    async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
        await stream.send_all(pickle.dumps(arguments))
        try:
            first = await stream.receive_some()
        except trio.Cancelled:
            with trio.CancelScope(shield=True):
                await stream.send_eof()
                await stream.receive_some()
            raise
        with trio.CancelScope(shield=True):
            result = pickle.loads(b"".join([first, *[chunk async for chunk in stream]]))
    if isinstance(result, Failure):
        raise result.error()
    return result


async def _play(body, stream):
    async def run(arguments):
        try:
            if body._is_async:
                result = await body._fn(arguments)
            else:
                result = await trio.to_thread.run_sync(body._fn, arguments)
        except Exception as error:
            result = Failure.of(error, pack)
        with trio.CancelScope(shield=True):
            await stream.send_all(pickle.dumps(result))
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        if request := await stream.receive_some():
            nursery.start_soon(run, pickle.loads(request))
            await stream.receive_some()
        nursery.cancel_scope.cancel()
