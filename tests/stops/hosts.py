"""Running one tool under any host, and commands that say when they are running."""

import asyncio
import contextlib
import functools
import shlex

import anyio
import psutil
import uvloop

from kedi_actors import tool
from kedi_actors.processes.commands import is_alive
from kedi_actors.testing import call
from tests.actors.tools import worker

on_asyncio = tool(risk="read_only", library="asyncio")
on_trio = tool(risk="read_only", library="trio")
in_thread = tool(risk="read_only")


class Host:
    """Trio with either bridge, asyncio or uvloop."""

    def __init__(self, name):
        self.is_trio = name in ("thread", "trio-asyncio")
        self._name = name

    def run(self, main):
        if self.is_trio:
            return anyio.run(main, backend="trio")
        # Named, since the default is trio-asyncio's once any test has imported that.
        factory = uvloop.Loop if self._name == "uvloop" else asyncio.SelectorEventLoop
        return anyio.run(main, backend_options={"loop_factory": factory})

    def worker(self, *steps, **options):
        return worker(*steps, bridge=self._name if self.is_trio else "auto", **options)

    async def result_of(self, fn):
        runtime, model = self.worker(call(fn.__name__), "Done.", tools=[fn])
        await runtime.run("worker", "Work.")
        return model.requests[1].results[0].text

    async def redirect(self, fn, when, look=lambda: None, **options):
        """Gives what `look()` saw as the replacement began, and the call's result."""
        seen = []

        def replacement(request):
            seen.append(look())
            return "Done."

        runtime, model = self.worker(call(fn.__name__), replacement, tools=[fn], **options)
        async with runtime.subagents() as agents:
            job = await agents.start("worker", "Work.")
            await until(when)
            await job.send("Change course.", interrupt=True)
            await job.wait()
        assert not runtime.statistics().stragglers
        return seen[0], model.requests[1].results[0].text

    def redirected(self, *args, **options):
        return self.run(functools.partial(self.redirect, *args, **options))


async def until(condition):
    with anyio.fail_after(20):
        while not condition():  # noqa: ASYNC110  (A process sets no event.)
            await anyio.sleep(0.002)


class Sleepers:
    """`command` writes down its pid and then sleeps."""

    def __init__(self, path):
        self._path, self._found = path, {}
        path.touch()
        self.note = f"echo $$ >> {shlex.quote(str(path))}"
        self.command = f"/bin/sh -c {shlex.quote(f'{self.note}; exec /bin/sleep 60')}"

    def started(self, count=1):
        return lambda: len(self.alive()) >= count

    def alive(self):
        for pid in map(int, self._path.read_text().split()):
            if pid not in self._found:
                self._found[pid] = None
                with contextlib.suppress(psutil.NoSuchProcess):
                    self._found[pid] = psutil.Process(pid)
        return [each for each in self._found.values() if each and is_alive(each)]
