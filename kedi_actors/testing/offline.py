"""The `offline` model: a stand-in for trying things without a key."""

import re

import trio

from kedi_actors import adapter, text
from kedi_actors.adapter import Reply, ToolCall, new_id
from kedi_actors.testing.model import LocalModel, Request
from kedi_actors.testing.placeholders import fill

LABEL = "[offline stand-in]"
PAUSE_SECONDS = 0.3
WORD_SECONDS = 0.02
QUOTE_BYTES = 200
QUOTES = 6


class OfflineModel(LocalModel):
    """Uses the read-only tools that need no arguments, once, then quotes the input that it got."""

    async def respond(self, request: adapter.Request) -> Reply:
        asked = Request.of(request)
        await trio.sleep(PAUSE_SECONDS)  # Like a real model, it leaves time to be steered.
        names = [
            name
            for name, tool in asked.tools.items()
            if tool.read_only and not tool.parameters.get("required")
        ]
        if names and not asked.results:
            calls = [ToolCall(new_id(), name) for name in names[:8]]
            return Reply([f"{LABEL} Calling {', '.join(names[:8])}.", *calls])
        echo = _echo(asked)
        if request.output_schema is None:
            for word in re.findall(r"\S+\s*", echo) if request.on_text else ():
                asked.write(word)
                await trio.sleep(WORD_SECONDS)
            return Reply(echo)
        return Reply(text.json_line(fill(request.output_schema, echo) | {"task_summary": echo}))


def _echo(request: Request) -> str:
    inputs = [text.shorten(" ".join(said.split()), QUOTE_BYTES) for said in request.user_texts]
    if len(inputs) > QUOTES:
        inputs[1 : 1 - QUOTES] = ["…"]
    echo = f"{LABEL} Received: {' | '.join(inputs)}"
    if request.results:
        failed = sum(result.is_error for result in request.results)
        echo += f" (tool results: {len(request.results) - failed} ok, {failed} failed or cut off)"
    return echo
