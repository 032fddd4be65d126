"""An adapter with its real SDK or binary, against the tests' model server on loopback.

The server runs on threads of this process. A request has arrived once the server has parsed it.
"""

import json
import os
from contextlib import asynccontextmanager

from benchmarks.contenders.kedi import Kedi
from benchmarks.probe import Transcript
from tests.model_server import Call, ModelServer


class KediOverHttp(Kedi):
    def __init__(self, adapter, model):
        super().__init__(adapter)
        self._model = model

    def models(self):
        return self._model, self._model

    @asynccontextmanager
    async def open(self):
        with ModelServer() as server:
            os.environ.update(server.env)
            server.script("", self._step)
            async with super().open(), self.runtime:
                yield

    def _step(self, request):
        return step(self.probe.respond(lambda: read(request)))


def step(reply):
    if isinstance(reply, str):
        return reply
    return [Call.raw(call.name, json.dumps(call.arguments), call.id) for call in reply]


def read(request):
    return Transcript(
        request.user_texts,
        [item.call_id for item in request.items if item.kind == "call"],
        {item.call_id: item.text for item in request.results},
    )
