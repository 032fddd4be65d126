"""A remote agent: the SDK's server on a loopback port, in a thread."""

import asyncio
import collections
import os
import socket
import threading
from unittest import mock

# The SDK decides on import whether to trace, and warns if it does.
with mock.patch.dict(os.environ, OTEL_INSTRUMENTATION_A2A_SDK_ENABLED="false"):
    import a2a.utils.telemetry  # noqa: F401

import uvicorn
from a2a import types
from a2a.helpers import get_text_parts, new_task_from_user_message
from a2a.server import routes
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette

from tests.adapters.a2a.model import ask, heard
from tests.model_server.arrivals import Arrivals


class Agent(AgentExecutor):
    """Passes each prompt to the model. A test may replace `work`, `on_cancel` and `gate`."""

    def __init__(self, model_url, *, streaming=True, binding="JSONRPC", version="1.0", at=None):
        self._model_url = model_url
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        interface = types.AgentInterface(
            url=f"{at or self.url}/a2a", protocol_binding=binding, protocol_version=version
        )
        self._card = types.AgentCard(
            name="reviewer",
            description="Reviews things.",
            version="1",
            supported_interfaces=[interface],
            capabilities=types.AgentCapabilities(streaming=streaming),
            default_input_modes=["text/plain"],
            default_output_modes=["text/plain"],
            skills=[types.AgentSkill(id="r", name="r", description="Reviews.", tags=["r"])],
        )
        self._contexts = collections.defaultdict(list)
        self.headers, self.messages, self.cancelled = [], [], Arrivals()

    async def think(self, context):
        messages = self._contexts[context.context_id]
        messages += heard(get_text_parts(context.message.parts))
        return (await ask(self._model_url, messages))["content"]

    async def begin(self, context, task):
        await task.event_queue.enqueue_event(new_task_from_user_message(context.message))
        await task.start_work()

    async def work(self, context, task):
        await self.begin(context, task)
        try:
            said = await self.think(context)
        except RuntimeError as error:
            await task.failed(task.new_agent_message([types.Part(text=str(error))]))
            return
        await task.add_artifact([types.Part(text=said[:3])], "answer")
        await task.add_artifact([types.Part(text=said[3:])], "answer", append=True)
        await task.complete()

    async def on_cancel(self, task):
        await task.cancel()

    async def gate(self, app, scope, receive, send):
        """What stands in front of the server, as a proxy would."""
        await app(scope, receive, send)

    async def execute(self, context, event_queue):
        self.messages.append(context.message)
        await self.work(context, TaskUpdater(event_queue, context.task_id, context.context_id))

    async def cancel(self, context, event_queue):
        self.cancelled.append(context.task_id)
        await self.on_cancel(TaskUpdater(event_queue, context.task_id, context.context_id))

    def __enter__(self):
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._stop.set()
        self._thread.join()

    def _run(self):
        with self._socket, asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            runner.run(self._serve())

    async def _serve(self):
        handler = DefaultRequestHandler(self, InMemoryTaskStore(), self._card)
        app = Starlette(
            routes=[
                *routes.create_agent_card_routes(self._card),
                *routes.create_jsonrpc_routes(handler, "/a2a", enable_v0_3_compat=True),
                *routes.create_rest_routes(handler, path_prefix="/a2a"),
            ]
        )

        async def front(scope, receive, send):
            self.headers.append(dict(scope["headers"]))
            await self.gate(app, scope, receive, send)

        config = uvicorn.Config(front, lifespan="off", log_config=None, ws="none")
        server = uvicorn.Server(config)
        serving = asyncio.create_task(server.serve([self._socket]))
        await asyncio.to_thread(self._stop.wait)
        await handler.aclose()
        for connection in list(server.server_state.connections):
            connection.transport.abort()
        server.should_exit = server.force_exit = True
        await serving
