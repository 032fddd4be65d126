"""A chat backend: one session for each user, with streamed text, corrections and a Stop button.

    uv run docs/examples/web_server.py
    curl -N localhost:8000/ada/feed                  # Watch this, and in another terminal:
    curl -d 'Tell me about Trio.' localhost:8000/ada/say
    curl -d 'I meant asyncio.' localhost:8000/ada/correct
    curl -X POST localhost:8000/ada/stop
    curl -d 'Research nurseries.' localhost:8000/ada/say
    curl -N localhost:8000/ada/replies               # Each whole answer, or its error.
    curl localhost:8000/ada/history

With `--store sqlite:///chats.db`, or a PostgreSQL URL, chats outlast a restart. Start a second
worker with the same store and another `--port`, and either serves any user. Kill one mid-answer,
and the other goes on with it for whoever is reading the feed, or next asks for that chat.

It listens on loopback only and has no authentication: a real server would take the user's name from
a login, and not from the path.
"""

import argparse
import asyncio
import contextlib
import json
import socket

import attrs
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from kedi_actors import KediError, KediRuntime, Profile, current_run, tool
from kedi_actors.testing import ScriptedModel, call


@tool(risk="read_only")
async def search_notes() -> str:
    """Search the user's notes. This is slow."""
    await asyncio.sleep(2)
    return f"{current_run().deps} has three notes on that."


PROFILES = [
    Profile(
        "chat",
        instructions="You chat. Give research to the researcher in the background, and don't wait.",
        subagents=["researcher"],
    ),
    Profile("researcher", description="Searches the user's notes.", tools=[search_notes]),
]


async def stand_in(request):
    """Plays both models when there is no `--model`. It only quotes what it was sent."""
    last = request.messages[-1]
    if "search_notes" in request.tools:
        return last.text if request.results else call("search_notes")
    if last.text.lower().startswith("research"):
        return call("delegate_task", subagent="researcher", task=last.text, background=True)
    answer = "The researcher is on it." if last.kind == "result" else f"I was told: {last.text}"
    for word in answer.split(" "):
        request.write(f"{word} ")
        await asyncio.sleep(0.05)
    return f"{answer} "


async def session_of(request):
    user = request.path_params["user"]
    return await request.app.state.agents.session("chat", key=user, deps=user, stream=True)


async def say(request):
    """Begin a turn, or add to the one that is running. `/correct` cuts that one off instead."""
    session, message = await session_of(request), (await request.body()).decode(errors="replace")
    interrupt = request.url.path.endswith("/correct")
    receipt = await session.send(message, interrupt=interrupt, keep_children=interrupt)
    return JSONResponse(attrs.asdict(receipt), 409 if receipt.status == "rejected" else 202)


async def stop(request):
    return JSONResponse({"stopped": await (await session_of(request)).stop()})


async def history(request):
    return Response((await session_of(request)).transcript.to_json(), media_type="application/json")


async def feed(request):
    """Text as it's generated. A client that leaves stops nothing, and can come back for more."""
    deltas = (await session_of(request)).stream()
    return json_lines(attrs.asdict(delta) async for delta in deltas)


async def replies(request):
    return json_lines(outcomes(await session_of(request)))


async def outcomes(session):
    while session.status != "closed":
        try:
            yield {"answer": (await session.reply()).output}
        except KediError as error:
            yield {"error": str(error)}


def json_lines(records):
    lines = (json.dumps(record) + "\n" async for record in records)
    return StreamingResponse(lines, media_type="application/x-ndjson")


async def explain(request, error):
    status = 400 if isinstance(error, ValueError) else 409
    return JSONResponse({"error": str(error)}, status)


class Server(uvicorn.Server):
    """uvicorn waits for open responses, so the scope closes first, which ends every feed."""

    async def startup(self, sockets=None):
        self.stack, state = contextlib.AsyncExitStack(), self.config.app.state
        state.agents = await self.stack.enter_async_context(state.runtime.subagents())
        await super().startup(sockets)

    async def shutdown(self, sockets=None):
        async with self.stack:
            if self.config.app.state.has_store:  # Another worker finishes the answers under way.
                await self.config.app.state.agents.hand_over()
        await super().shutdown(sockets)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default=ScriptedModel(stand_in))
    parser.add_argument("--store", metavar="URL")
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()

    routes = [
        Route("/{user}/say", say, methods=["POST"]),
        Route("/{user}/correct", say, methods=["POST"]),
        Route("/{user}/stop", stop, methods=["POST"]),
        Route("/{user}/replies", replies),
        Route("/{user}/feed", feed),
        Route("/{user}/history", history),
    ]
    app = Starlette(routes=routes, exception_handlers={KediError: explain})
    app.state.runtime = KediRuntime(PROFILES, model=options.model, store=options.store)
    app.state.has_store = options.store is not None
    with socket.create_server(("127.0.0.1", options.port)) as listener:
        print(f"Listening on http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            Server(uvicorn.Config(app, log_level="warning")).run([listener])


if __name__ == "__main__":
    main()
