"""What the trials are played on. Each is a context manager that gives a way to open a scope."""

import json
import os
import time
from contextlib import asynccontextmanager
from functools import partial

import anyio
from pydantic_ai.models.function import FunctionModel

from benchmarks.contenders import function_model, kedi_http
from benchmarks.probe import ANSWER
from benchmarks.roster import ROSTER
from kedi_actors import KediRuntime, Profile, SubagentUsageLimits, tool
from tests.model_server import ModelServer

REQUEST_SECONDS = 0.005
BINARY_SECONDS = 0.01
"""A unit of time for a binary. In one process it's a turn of the event loop, whatever the load."""


async def turns(count):
    for _ in range(count):
        await anyio.lowlevel.checkpoint()


async def sleep(units):
    await anyio.sleep(units * BINARY_SECONDS)


@asynccontextmanager
async def direct(trials):
    async def respond(messages, info):
        return function_model.response(await trials.respond(function_model.read(messages)))

    async with _runtime(trials, "direct", FunctionModel(respond)) as open_scope:
        yield open_scope


@asynccontextmanager
async def binary(adapter, trials):
    def respond(request):
        server.requests.clear()
        script.requests.clear()
        seen = kedi_http.read(request)
        seen.user = [json.dumps(request.body)]  # A hook may put a message in any part of it.
        # A request that a stop abandoned may be parsed only after that stop has returned.
        if (trial := trials.of(seen)) is None or trial.is_stopped:
            return ANSWER
        time.sleep(trial.receive(seen) * BINARY_SECONDS)
        return kedi_http.step(trial.reply(seen))

    with ModelServer() as server:
        os.environ.update(server.env)
        script = server.script("", respond)
        async with _runtime(trials, adapter, ROSTER[f"{adapter}-http"].options["model"]) as opener:
            yield opener


@asynccontextmanager
async def _runtime(trials, adapter, model):
    tools = [tool(each, parallel=True) for each in (trials.fetch, trials.compute)]
    limits = SubagentUsageLimits(request_limit=50, tool_calls_limit=100)
    profiles = [
        Profile("parent", subagents=["child"], approval="allow"),
        Profile("child", tools=tools, limits=limits),
    ]
    async with KediRuntime(profiles, adapter=adapter, model=model) as runtime:
        yield partial(runtime.subagents, parent="parent")
