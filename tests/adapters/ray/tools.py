"""A model and tools that can travel. Workers import this, so it loads little."""

import asyncio
import ctypes
import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import asynccontextmanager

import attrs
import sniffio
import trio

from kedi_actors import Attachment, KediRuntime, Profile, current_run, tool
from kedi_actors.adapter import (
    AgentAdapter,
    CallerCancelled,
    ProviderError,
    Reply,
    ToolCall,
    new_id,
)
from kedi_actors.testing import ScriptedAdapter
from kedi_actors.testing.model import LocalModel, Request
from kedi_adapters import RayAdapter

_LOCK = threading.Lock()  # It can't be pickled, so a tool that uses it must be imported.


def plan(*calls):
    """A task for `Obedient`. Each call is the name of a tool, or that and its arguments."""
    return json.dumps([[call, {}] if isinstance(call, str) else call for call in calls])


class Obedient(LocalModel):
    """Makes the calls that the latest input lists, and answers with every result so far."""

    async def respond(self, request):
        asked = Request.of(request)
        if asked.messages[-1].kind == "user" and (
            calls := json.loads(request.messages[-1].texts[-1])
        ):
            return Reply([ToolCall(new_id(), *call) for call in calls])
        return Reply(json.dumps([result.text for result in asked.results]))


class Unreliable(LocalModel):
    """Needs a retry and then a fresh start before it answers, unless it's told to give up."""

    tries = 0

    async def respond(self, request):
        self.tries += 1
        if request.messages[0].text == "Give up.":
            raise CallerCancelled("https://example.test/?key=hunter2 said so")
        if self.tries == 1:
            raise ProviderError("Busy.", 429, {"retry-after": "0"})
        return Reply(f"Try {self.tries}.", finish="paused" if self.tries == 2 else "stop")


def on_ray(**options):
    return RayAdapter(ScriptedAdapter(Obedient()), **options)


async def results(job):
    return json.loads((await job.wait()).output)


@tool(risk="read_only")
def where() -> dict:
    with _LOCK:
        return {"pid": os.getpid(), **attrs.asdict(current_run())}


@tool(risk="read_only")
async def library() -> str:
    return sniffio.current_async_library()


@tool(risk="read_only", library="asyncio")
async def on_asyncio() -> str:
    return await asyncio.sleep(0, current_run().run_id)


@tool
def echo(words: str) -> str:
    return words


@tool(risk="read_only")
def leave() -> None:
    sys.exit(3)


@tool(risk="read_only", library="trio")
async def start_a_run() -> None:
    await KediRuntime([Profile("a", adapter=ScriptedAdapter("offline"))]).run("a", "Go.")


@tool(risk="read_only")
def block(port: int, spawn: bool = False, freeze: bool = False) -> str:
    """Call the test, and block until it answers. No cancellation reaches this."""
    pids = [os.getpid()]
    for detached in (False, True) * spawn:
        command = ["sh", "-c", "sleep 600 & echo $!; wait"]
        shell = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=detached)
        pids += [shell.pid, int(shell.stdout.readline())]
    with socket.create_connection(("127.0.0.1", port)) as line:
        line.sendall(json.dumps(pids).encode())
        if freeze:
            ctypes.PyDLL(None).sleep(600)  # With the GIL held.
        return line.recv(100).decode()


@tool(risk="read_only")
def daemonize(port: int) -> str:
    """Start a process that has neither its parent nor its group, and block."""
    command = ["sh", "-c", "setsid sleep 600 >/dev/null & echo $!"]
    orphan = int(subprocess.run(command, stdout=subprocess.PIPE, env={}, check=True).stdout)
    with socket.create_connection(("127.0.0.1", port)) as line:
        line.sendall(json.dumps([orphan]).encode())
        return line.recv(100).decode()


@tool(risk="read_only", library="trio")
async def run_a_command(port: int) -> None:
    command = subprocess.Popen(["sleep", "600"])  # noqa: ASYNC220
    async with await trio.open_tcp_stream("127.0.0.1", port) as line:
        await line.send_all(json.dumps([os.getpid(), command.pid]).encode())
        await trio.sleep_forever()


@tool(risk="read_only")
def traced() -> None:
    from opentelemetry import trace

    trace.get_tracer("test").start_span("in the tool").end()


@tool(risk="read_only")
def spill() -> None:
    os.environ["WORKERS_OWN_TOKEN"] = "hunter2"
    raise ValueError("hunter2 was refused")


@tool(risk="read_only")
def count() -> list:
    (seen := current_run().deps["seen"]).append(os.getpid())
    return [str(len(seen)), Attachment(b"chart", "image/png")]


class Forgetful(LocalModel):
    """Writes a summary if asked to, and otherwise repeats how its context begins."""

    async def respond(self, request):
        if "write the notes" in request.instructions:
            return Reply("The notes.")
        return Reply(request.messages[0].text)


TOOLS = [count, spill, where, library, on_asyncio, echo, leave, start_a_run, block, traced]
TOOLS += [daemonize, run_a_command]


@attrs.frozen
class Switchboard:
    """Where `block` calls."""

    _listener: trio.SocketListener
    _lines: list = attrs.Factory(list)

    @property
    def port(self):
        return self._listener.socket.getsockname()[1]

    def block(self, **options):
        return "block", {"port": self.port, **options}

    async def blocked(self):
        """The caller's line, and the ids of its process and of those that it started."""
        self._lines.append(line := await self._listener.accept())
        return line, json.loads(await line.receive_some())


@asynccontextmanager
async def open_switchboard():
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    async with listener:
        board = Switchboard(listener)
        try:
            yield board
        finally:
            for line in board._lines:
                line.socket.close()


class Harness(AgentAdapter):
    """Keeps a resource and has a native stop, which fails if the task says so."""

    name, library = "harness", "trio"

    def __init__(self, log):
        super().__init__()
        self._log, self._refused = log, False

    def note(self, event):
        with self._log.open("a") as file:
            print(event, file=file)

    async def serve(self, offer):
        self.note("started")
        try:
            offer(None)
            await trio.sleep_forever()
        finally:
            if not self._refused:  # A worker that is about to be killed may or may not get here.
                self.note("closed")

    async def run(self, turn):
        async def stop():
            await trio.lowlevel.checkpoint()
            self.note("asked to stop")
            turn.save_session((turn.run.session or 0) + 1)
            if order == "Refuse.":
                self._refused = True
                raise OSError("no answer")

        async def respond():
            if order == "Answer.":
                return Reply(f"Stopped {turn.run.session} times.")
            return Reply([ToolCall(new_id(), "where")])

        await turn.keep(self.serve)
        with turn.native_stop(stop):
            request = await turn.next_request()
            order = request.inputs[-1].text
            if turn.is_answer(reply := await turn.send(request, respond)):
                return
            try:
                await turn.run_calls(reply.calls)
                await trio.sleep_forever()
            finally:
                self.note("driver ended")


class Clinging(Obedient):
    """Keeps a resource that blocks as it closes."""

    def __init__(self, port):
        super().__init__()
        self._port = port

    async def serve(self, offer):
        try:
            offer(None)
            await trio.sleep_forever()
        finally:
            block(self._port)

    async def drive(self, turn):
        await turn.keep(self.serve)
        await super().drive(turn)


class Traced(Obedient):
    """Sets up an SDK in its worker that batches spans into a file, and makes one."""

    def __init__(self, path):
        super().__init__()
        self._path = path

    async def connect(self, setup):
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider, export

        os.environ.pop("OTEL_SDK_DISABLED", None)
        exporter = export.ConsoleSpanExporter(
            out=self._path.open("w"), formatter=lambda span: span.to_json(indent=None) + "\n"
        )
        trace.set_tracer_provider(provider := TracerProvider())
        provider.add_span_processor(export.BatchSpanProcessor(exporter, schedule_delay_millis=1e6))

    async def respond(self, request):
        from opentelemetry import trace

        trace.get_tracer("test").start_span("in the adapter").end()
        return await super().respond(request)
