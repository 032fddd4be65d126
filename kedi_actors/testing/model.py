"""A model that follows a script."""

import collections
import threading
from collections.abc import Callable
from typing import Any

import attrs
import pydantic_core
import trio

from kedi_actors.bridge.crossing import Signal
from kedi_actors.bridge.user_code import is_async, run_async
from kedi_actors.events import new_message_id
from kedi_actors.models.local import LocalModel, Request, Response
from kedi_actors.port import ToolCall


def call(tool_name: str, /, **arguments: Any) -> Response:
    """A step that calls a tool."""
    if not isinstance(tool_name, str):
        raise TypeError(f"call() takes the name of a tool, not {tool_name!r}.")
    return Response(calls=[ToolCall("", tool_name, pydantic_core.to_jsonable_python(arguments))])


def result(final_result: Any, summary: str = "Done.") -> Response:
    """A step that answers a structured run."""
    value = pydantic_core.to_jsonable_python(final_result)
    return Response(result={"task_summary": summary, "final_result": value})


def tokens(input_tokens: int = 0, output_tokens: int = 0) -> Response:
    """Part of a list step: what that response reports as its usage."""
    return Response(input_tokens=input_tokens, output_tokens=output_tokens)


class ScriptedModel(LocalModel):
    """Plays one step for each request. Every conversation plays the script from its beginning.

    A step is text, `call(...)`, `result(...)`, a list of these for one response, an exception to
    raise, or a function from the `Request` to a step. An async function runs on the application's
    library, so it can wait for the test. A function in the last place repeats.
    """

    def __init__(self, *steps: object) -> None:
        self.requests: list[Request] = []
        """Every request so far, in order of arrival."""
        self._steps = steps
        for step in steps:
            if not callable(step) and not isinstance(step, BaseException):
                _merge(step)
        self._played: collections.Counter[str] = collections.Counter()
        self._lock = threading.Lock()
        self._waiters: list[Callable[[], None]] = []

    async def received(self, count: int) -> Request:
        """Wait until there have been `count` requests, and return that one."""
        if count < 1:
            raise ValueError(f"Requests are counted from 1, so there is no request {count}.")
        while True:
            arrival = Signal()
            with self._lock:
                if len(self.requests) >= count:
                    return self.requests[count - 1]
                self._waiters.append(arrival.set)
            await arrival.wait()

    async def respond(self, request: Request) -> Response:
        with self._lock:
            self.requests.append(request)
            waiters, self._waiters = self._waiters, []
        for wake in waiters:
            wake()
        step = self._next_step(request.conversation_id)
        await trio.lowlevel.checkpoint()
        if callable(step):
            play = step
            if is_async(play):
                step = await run_async(lambda: play(request), "the scripted model")
            else:
                step = play(request)
        if isinstance(step, BaseException):
            raise step
        return _merge(step)

    def _next_step(self, conversation_id: str) -> object:
        position = self._played[conversation_id]
        self._played[conversation_id] += 1
        if position < len(self._steps):
            return self._steps[position]
        if self._steps and callable(self._steps[-1]):
            return self._steps[-1]
        raise IndexError(f"The script has no step for request {position + 1}. Add one.")


def _merge(step: object) -> Response:
    listed = step if isinstance(step, list) else [step]
    parts = [Response(text=part) if isinstance(part, str) else part for part in listed]
    responses = [part for part in parts if isinstance(part, Response)]
    if len(responses) < len(parts):
        raise TypeError(f"{step!r} is not a step. Use text, call(), result() or a list of them.")
    return Response(
        text="".join(part.text for part in responses),
        calls=[attrs.evolve(c, id=new_message_id()) for part in responses for c in part.calls],
        result=next((part.result for part in responses if part.result), None),
        input_tokens=sum(part.input_tokens for part in responses),
        output_tokens=sum(part.output_tokens for part in responses),
    )
