"""A web server that streams a task's events, takes a redirect, and stops when its client leaves.

    uv run docs/examples/web_server.py
    curl -N -d 'Plan the release.' localhost:8000/tasks
    curl -d 'Just the restores.' localhost:8000/tasks/RUN_ID/redirect     # in another terminal

It listens on loopback only and has no authentication.
"""

import argparse
import asyncio
import json
import socket

import attrs
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from kedi_actors import (
    AgentEventChannel,
    KediError,
    KediRuntime,
    Profile,
    observe_agent_events,
    tool,
)


@tool(risk="read_only")
async def search_archive() -> str:
    """Search the archive. This is slow."""
    print("search_archive has started", flush=True)
    try:
        await asyncio.sleep(60)
    finally:
        print("search_archive has stopped", flush=True)
    return "Nothing relevant."


class TaskStream(Response):
    """A response of JSON lines that owns one task, so neither outlives the other."""

    def __init__(self, state, task):
        self.runtime, self.jobs, self.task = state.runtime, state.jobs, task

    async def __call__(self, scope, receive, send):
        async def write(record):
            line = json.dumps(record).encode() + b"\n"
            await send({"type": "http.response.body", "body": line, "more_body": True})

        async def respond():
            headers = [(b"content-type", b"application/x-ndjson")]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            events = AgentEventChannel()
            async with asyncio.TaskGroup() as group:
                outcome = group.create_task(self.run(events))
                async for event in events:
                    await write({"event": type(event).__name__, **attrs.asdict(event)})
            await write(outcome.result())
            await send({"type": "http.response.body"})

        async with asyncio.TaskGroup() as group:
            responding = group.create_task(respond())
            while (await receive())["type"] != "http.disconnect":
                pass
            responding.cancel()  # That leaves the scope in `run`, which tears the tree down.

    async def run(self, events):
        try:
            async with observe_agent_events(events, tools=True), self.runtime.subagents() as agents:
                job = await agents.start("researcher", self.task)
                self.jobs[job.run_id] = job
                try:
                    return {"result": (await job.wait()).output}
                finally:
                    del self.jobs[job.run_id]
        except KediError as error:
            return {"error": str(error)}


async def start(request):
    return TaskStream(request.app.state, (await request.body()).decode(errors="replace"))


async def redirect(request):
    message = (await request.body()).decode(errors="replace")
    job = request.app.state.jobs.get(request.path_params["run_id"])
    if job is None:
        return JSONResponse({"error": "No such task is running."}, 404)
    try:
        receipt = await job.send(message, interrupt=True)
    except KediError as error:
        return JSONResponse({"error": str(error)}, 400)
    return JSONResponse(attrs.asdict(receipt), 409 if receipt.status == "rejected" else 202)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default="offline")
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()

    app = Starlette(
        routes=[
            Route("/tasks", start, methods=["POST"]),
            Route("/tasks/{run_id}/redirect", redirect, methods=["POST"]),
        ]
    )
    app.state.jobs = {}
    app.state.runtime = KediRuntime(
        [Profile("researcher", tools=[search_archive])], model=options.model
    )
    with socket.create_server(("127.0.0.1", options.port)) as listener:
        print(f"Model {options.model}, on http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=0)
        uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
