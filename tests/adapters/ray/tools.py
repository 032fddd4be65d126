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

from kedi_actors import KediRuntime, Profile, current_run, tool
from kedi_actors.adapter import Adapter
from kedi_actors.observe.events import new_message_id
from kedi_actors.models.local import LocalModel, Response
from kedi_actors.port import ToolCall
from kedi_actors.testing import ScriptedAdapter
from kedi_adapters import RayAdapter

_LOCK = threading.Lock()  # It can't be pickled, so a tool that uses it must be imported.


def plan(*calls):
    """A task for `Obedient`. Each call is the name of a tool, or that and its arguments."""
    return json.dumps([[call, {}] if isinstance(call, str) else call for call in calls])


class Obedient(LocalModel):
    """Makes the calls that the latest input lists, and answers with every result so far."""

    async def respond(self, request):
        if request.messages[-1].kind == "user" and (calls := json.loads(request.user_texts[-1])):
            return Response(calls=[ToolCall(new_message_id(), *call) for call in calls])
        return Response(text=json.dumps([result.text for result in request.results]))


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
def traced() -> None:
    from opentelemetry import trace

    trace.get_tracer("test").start_span("in the tool").end()


@tool(risk="read_only")
def spill() -> None:
    os.environ["WORKERS_OWN_TOKEN"] = "hunter2"
    raise ValueError("hunter2 was refused")


TOOLS = [spill, where, library, on_asyncio, echo, leave, start_a_run, block, traced]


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


class Harness(Adapter):
    """Keeps a resource and has a native stop, which fails if the task says so."""

    name, needs_stand_in = "harness", False

    def __init__(self, log):
        super().__init__()
        self._log = log

    def note(self, event):
        with self._log.open("a") as file:
            print(event, file=file)

    async def serve(self, offer):
        self.note("started")
        try:
            offer(None)
            await trio.sleep_forever()
        finally:
            self.note("closed")

    async def connect(self, setup, host):
        return self.drive

    async def drive(self, port):
        async def stop():
            await trio.lowlevel.checkpoint()
            self.note("asked to stop")
            port.save((port.state or 0) + 1)
            if order.text == "Refuse.":
                raise OSError("no answer")

        await port.keep(self.serve)
        with port.native_stop(stop):
            *_, order = inputs = await port.take_input()
            await port.admit_request()
            port.confirm_delivery([each.id for each in inputs])
            if order.text == "Answer.":
                return f"Stopped {port.state} times."
            try:
                await port.call_tools([ToolCall(new_message_id(), "where", {})])
                await trio.sleep_forever()
            finally:
                self.note("driver ended")


class Traced(ScriptedAdapter):
    """Sets up an SDK in its worker that batches spans into a file, and makes one."""

    def __init__(self, path):
        super().__init__(Obedient())
        self._path = path

    async def connect(self, setup, host):
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider, export

        os.environ.pop("OTEL_SDK_DISABLED", None)
        exporter = export.ConsoleSpanExporter(
            out=self._path.open("w"), formatter=lambda span: span.to_json(indent=None) + "\n"
        )
        trace.set_tracer_provider(provider := TracerProvider())
        provider.add_span_processor(export.BatchSpanProcessor(exporter, schedule_delay_millis=1e6))
        drive = await super().connect(setup, host)

        async def traced_drive(port):
            trace.get_tracer("test").start_span("in the adapter").end()
            return await drive(port)

        return traced_drive
