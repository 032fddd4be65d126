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

from kedi_adapters import RayAdapter
from kedi_adapters.ray.actor import KediWorker
from kedi_adapters.ray.link import Hiring
from kedi_adapters.ray.packing import Failure

_idle = []


class LendingAdapter(RayAdapter):
    def __init__(self, adapter, env):
        super().__init__(adapter)
        self._env = env

    async def connect(self, setup, host):
        stubs = {name: await _stub_for(body) for name, body in setup.bodies.items()}
        driver = await super().connect(attrs.evolve(setup, bodies=stubs), host)
        return attrs.evolve(driver, hiring=_Lending(_LENT, self._env))


class _Lent(KediWorker):
    def prepare(self, env):
        os.environ.update(env)
        self._has_quit = False

    def can_be_lent(self):
        return self._has_quit and self._outbox.empty()

    def _close(self):
        self._has_quit = True
        super()._close()


_LENT = ray.remote(_Lent).options(max_concurrency=3, resources={"far": 1})


@attrs.frozen
class _Lending(Hiring):
    _env: dict

    async def hire(self):
        actor = _idle.pop() if _idle else await super().hire()
        await _get(actor.prepare.remote(self._env))
        return actor

    async def dismiss(self, actor):
        if "PYTEST_RAY_FRESH" not in os.environ and await _get(actor.can_be_lent.remote()):
            _idle.append(actor)
        else:
            await super().dismiss(actor)


async def _get(reference):
    return await trio.to_thread.run_sync(ray.get, reference)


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
            result = Failure.of(error)
        with trio.CancelScope(shield=True):
            await stream.send_all(pickle.dumps(result))
        nursery.cancel_scope.cancel()

    async with trio.open_nursery() as nursery:
        if request := await stream.receive_some():
            nursery.start_soon(run, pickle.loads(request))
            await stream.receive_some()
        nursery.cancel_scope.cancel()
