"""A model that follows a script."""

import collections
import json
import threading
from collections.abc import Callable, Iterator
from typing import Any, Literal

import attrs
import pydantic_core
import trio

from kedi_actors import adapter
from kedi_actors.adapter import (
    Attachment,
    Capabilities,
    Input,
    ModelAdapter,
    Prompt,
    Reply,
    Text,
    Tokens,
    ToolCall,
    ToolSpec,
    new_id,
)
from kedi_actors.bridge.crossing import Signal
from kedi_actors.bridge.user_code import is_async, run_async
from kedi_actors.errors import ProfileError


@attrs.frozen
class Message:
    """One piece of a conversation."""

    kind: Literal["user", "assistant", "call", "result"]
    text: str
    """For a call, its arguments as JSON."""
    tool_name: str | None = None
    is_error: bool = False
    attachments: tuple[Attachment, ...] = ()


@attrs.frozen(kw_only=True)
class Request:
    """One request, in a flat form that is easy to assert on."""

    run_id: str
    conversation_id: str
    instructions: str
    messages: tuple[Message, ...]
    tools: dict[str, ToolSpec]
    output_schema: dict[str, Any] | None
    write: Callable[[str], None] = attrs.field(eq=False, repr=False)
    """Streams text ahead of the reply, if the run is streamed. The reply must then repeat it."""

    @classmethod
    def of(cls, request: adapter.Request) -> "Request":
        return cls(
            run_id=request.run_id,
            conversation_id=request.conversation_id,
            instructions=request.instructions,
            messages=tuple(_flattened(request)),
            tools={tool.name: tool for tool in request.tools},
            output_schema=request.output_schema,
            write=request.on_text or _ignore,
        )

    @property
    def user_texts(self) -> list[str]:
        return [message.text for message in self.messages if message.kind == "user"]

    @property
    def results(self) -> list[Message]:
        return [message for message in self.messages if message.kind == "result"]


def _ignore(text: str) -> None:
    pass


def _flattened(request: adapter.Request) -> Iterator[Message]:
    for message in request.messages:
        if isinstance(message, Prompt):
            yield from (
                Message("result", r.text, r.tool_name, r.is_error, r.attachments)
                for r in message.results
            )
            for each in message.inputs:
                attachments = each.attachments if isinstance(each, Input) else ()
                yield Message("user", each.shown, attachments=attachments)
        else:
            yield from (Message("assistant", part.text) for part in message.texts)
            yield from (Message("call", c.arguments_json, c.name) for c in message.calls)


@attrs.frozen
class _Result:
    json: str


def call(tool_name: str, /, **arguments: Any) -> ToolCall:
    """A step that calls a tool."""
    if not isinstance(tool_name, str):
        raise TypeError(f"call() takes the name of a tool, not {tool_name!r}.")
    return ToolCall("", tool_name, pydantic_core.to_jsonable_python(arguments))


def result(final_result: Any, summary: str = "Done.") -> _Result:
    """A step that answers a structured run."""
    value = pydantic_core.to_jsonable_python(final_result)
    return _Result(json.dumps({"task_summary": summary, "final_result": value}))


def tokens(input_tokens: int = 0, output_tokens: int = 0) -> Tokens:
    """Part of a list step: what that response reports as its usage."""
    return Tokens(input_tokens, output_tokens)


class LocalModel(ModelAdapter):
    """A model with no provider. It goes wherever a model does, and takes the SDK's place."""

    name = "scripted"
    effort_setting = "effort"
    library = "trio"
    uses_result_tool = False
    capabilities = Capabilities(supports_attachments=True, supports_streaming=True)


class ScriptedAdapter(LocalModel):
    """Runs a `ScriptedModel` or `offline` with no SDK at all, so it's fast on a virtual clock."""

    async def connect(self, setup: adapter.Setup) -> None:
        raise ProfileError(
            f'Profile {setup.profile!r} needs a ScriptedModel or "offline" as its model on the '
            f"scripted adapter, not {setup.model!r}."
        )

    async def respond(self, request: adapter.Request) -> Reply:
        raise AssertionError("Its model stands in for it.")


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
                _as_reply(step)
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

    async def respond(self, request: adapter.Request) -> Reply:
        asked = Request.of(request)
        with self._lock:
            self.requests.append(asked)
            waiters, self._waiters = self._waiters, []
        for wake in waiters:
            wake()
        step = self._next_step(request.conversation_id)
        await trio.lowlevel.checkpoint()
        if callable(step):
            play = step
            if is_async(play):
                step = await run_async(lambda: play(asked), "the scripted model")
            else:
                step = play(asked)
        if isinstance(step, BaseException):
            raise step
        return _as_reply(step)

    def _next_step(self, conversation_id: str) -> object:
        position = self._played[conversation_id]
        self._played[conversation_id] += 1
        if position < len(self._steps):
            return self._steps[position]
        if self._steps and callable(self._steps[-1]):
            return self._steps[-1]
        raise IndexError(f"The script has no step for request {position + 1}. Add one.")


def _as_reply(step: object) -> Reply:
    if isinstance(step, Reply):
        return step
    parts = step if isinstance(step, list) else [step]
    if not all(isinstance(part, str | ToolCall | _Result | Tokens) for part in parts):
        raise TypeError(f"{step!r} is not a step. Use text, call(), result() or a list of them.")
    said = "".join(part for part in parts if isinstance(part, str))
    calls = [ToolCall(new_id(), c.name, c.arguments_json) for c in parts if isinstance(c, ToolCall)]
    results = [Text(part.json) for part in parts if isinstance(part, _Result)]
    used = [part for part in parts if isinstance(part, Tokens)]
    return Reply(
        [*([Text(said)] if said else []), *(calls or results[:1])],
        Tokens(sum(each.input for each in used), sum(each.output for each in used)),
    )
