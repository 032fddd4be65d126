"""The `offline` model: a stand-in for trying things without a key."""

import trio

from kedi_actors import text
from kedi_actors.events import new_message_id
from kedi_actors.models.local import LocalModel, Request, Response
from kedi_actors.models.placeholders import fill
from kedi_actors.port import ToolCall

LABEL = "[offline stand-in]"
PAUSE_SECONDS = 0.3
QUOTE_BYTES = 200
QUOTES = 6


class OfflineModel(LocalModel):
    """Uses the read-only tools that need no arguments, once, then quotes the input that it got."""

    async def respond(self, request: Request) -> Response:
        await trio.sleep(PAUSE_SECONDS)  # Like a real model, it leaves time to be steered.
        names = [
            name
            for name, tool in request.tools.items()
            if tool.read_only and not tool.parameters.get("required")
        ]
        if names and not request.results:
            calls = [ToolCall(new_message_id(), name, {}) for name in names[:8]]
            return Response(text=f"{LABEL} Calling {', '.join(names[:8])}.", calls=calls)
        echo = _echo(request)
        if request.output_schema is None:
            return Response(text=echo)
        return Response(result=fill(request.output_schema, echo) | {"task_summary": echo})


def _echo(request: Request) -> str:
    inputs = [text.shorten(" ".join(said.split()), QUOTE_BYTES) for said in request.user_texts]
    if len(inputs) > QUOTES:
        inputs[1 : 1 - QUOTES] = ["…"]
    echo = f"{LABEL} Received: {' | '.join(inputs)}"
    if request.results:
        failed = sum(result.is_error for result in request.results)
        echo += f" (tool results: {len(request.results) - failed} ok, {failed} failed or cut off)"
    return echo


def as_local(model: object) -> LocalModel | None:
    """The local model that `model` is or names, if any."""
    if isinstance(model, str):
        return OfflineModel() if model == "offline" else None
    return model if isinstance(model, LocalModel) else None
