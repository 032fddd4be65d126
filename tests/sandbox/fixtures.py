"""A host with two functions, and a look at the worker processes."""

from contextlib import suppress

import anyio
import psutil
import pytest
import trio

from kedi_sandbox import CallFailed, CodeError, Limits, open_pool

STUBS = """
from typing import Any
async def echo(*, value: Any) -> Any: ...
async def act(*, how: str) -> Any: ...
"""


class Fatal(Exception):
    pass


class Host:
    def __init__(self):
        self.calls, self.cancelled = [], []
        self.hanging = trio.Event()

    async def echo(self, arguments):
        self.calls.append(arguments["value"])
        return arguments["value"]

    async def act(self, arguments):
        self.calls.append(how := arguments["how"])
        if how == "hang":
            try:
                self.hanging.set()
                await trio.sleep_forever()
            finally:
                self.cancelled.append(how)
        if how in ("fail", "fatal"):
            raise CallFailed("It failed.") if how == "fail" else Fatal
        return {"object": object(), "nan": float("nan"), "set": {1}, "big": "x" * 2000}[how]

    async def run_on(self, pool, code):
        return await pool.run(code, {"echo": self.echo, "act": self.act}, STUBS)

    async def run(self, code, **limits):
        async with open_pool(Limits(**limits)) as pool:
            return await self.run_on(pool, code)

    async def refusal(self, code, **limits):
        with pytest.raises(CodeError) as caught:
            await self.run(code, **limits)
        return str(caught.value)


def workers(parent=None):
    found = []
    for child in psutil.Process(parent).children():
        with suppress(psutil.NoSuchProcess):
            found += [child] if child.name() == "monty" else []
    return found


async def spinning(parent=None):
    """Wait until a worker has computed for longer than any check takes, and return it."""
    while True:
        for worker in workers(parent):
            if worker.cpu_times().user > 0.2:
                return worker
        await anyio.sleep(0.01)
