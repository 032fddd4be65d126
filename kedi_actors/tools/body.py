"""The body of a host tool: the user's function, run where it belongs, here or in a worker."""

import base64
import inspect
import sys
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any

import attrs
import pydantic_core
import trio

from kedi_actors.bridge import tracker
from kedi_actors.bridge.host import Library
from kedi_actors.bridge.threads import run_in_thread
from kedi_actors.bridge.user_code import run_async, runs_on_trio
from kedi_actors.loaded import is_instance
from kedi_actors.loop.values import CallRecord
from kedi_actors.tools.call import current_call
from kedi_actors.transcript.attachments import Attachment, Gathered, left_out

_ANY = pydantic_core.SchemaSerializer({"type": "any"})


@attrs.frozen
class Body:
    _name: str
    _fn: Callable[[dict[str, Any]], Any]
    _is_async: bool
    _library: Library | None

    def __call__(self, call: CallRecord, arguments: dict[str, Any]) -> Awaitable[None]:
        current_call.set(call)
        label = sys.intern(f"tool {self._name!r}")
        if not self._is_async:
            return run_in_thread(partial(self._call, call, arguments), label)
        if runs_on_trio(self._library):
            return self._await(call, arguments, tracker.Tracker(label))
        # A thread and an asyncio job each bring a tracker of their own.
        return run_async(partial(self._await, call, arguments, nullcontext()), label, "asyncio")

    # These two run where the tool does, and record its result before anything else can happen.

    @trio.lowlevel.disable_ki_protection
    async def _await(
        self, call: CallRecord, arguments: dict[str, Any], tracking: AbstractContextManager[None]
    ) -> None:
        try:
            call.begin()
            with tracking:
                _succeed(call, await self._fn(arguments))
        except Exception as error:
            call.crash(error)

    def _call(self, call: CallRecord, arguments: dict[str, Any]) -> None:
        try:
            call.begin()
            _succeed(call, self._fn(arguments))
        except Exception as error:
            call.crash(error)


def _succeed(call: CallRecord, value: object) -> None:
    files = Gathered()
    result = _as_text(value, files)
    # A tool that doesn't check how its command exited would pass half a job off as a whole one.
    if (tracking := tracker.current()) and tracking.forced:
        result = f"Its commands were ended by a stop: effects unknown. It then returned: {result}"
    call.succeed(result, files.attachments)


def _as_text(value: Any, files: Gathered) -> str:
    if is_instance(value, "pydantic_ai.messages", "ToolReturn"):  # Its metadata isn't the model's.
        main, more = value.return_value, value.content or []
        more = [more] if isinstance(more, str) else more
        return "\n\n".join(_as_text(each, files) for each in [main, *more])
    if is_instance(value, "langchain_core.messages.tool", "ToolMessage"):  # Nor is its artifact.
        return "\n\n".join(_block_as_text(each, files) for each in value.content_blocks)
    if isinstance(value, str):
        return value
    if inspect.iscoroutine(value):
        value.close()
        raise TypeError("it returned a coroutine. Define the tool with `async def`, and await that")
    try:
        shown = _without_bytes(value, files)
        parts = shown if isinstance(shown, list) else [shown]
        if any(type(each) is _Mark for each in parts) and all(isinstance(p, str) for p in parts):
            return "\n\n".join(map(str, parts))
        return pydantic_core.to_json(shown, fallback=str).decode()
    except ValueError:  # The tool has had its effect, so it must not be reported as failed.
        return repr(value)


def _block_as_text(block: dict[str, Any], files: Gathered) -> str:
    if "base64" not in block:
        return str(block["text"]) if "text" in block else _as_text(block.get("value", block), files)
    try:
        return files.add(base64.b64decode(block["base64"]), block.get("mime_type", ""))
    except (TypeError, ValueError):  # The tool has had its effect, so this can't fail the call.
        return "[left out: its data isn't base64]"


class _Mark(str):
    """Stands where binary data was."""


def _without_bytes(value: object, files: Gathered) -> object:
    """`value` itself if it holds no bytes, so that it's written as its own types say."""
    found = False

    def shown(part: object) -> object:
        nonlocal found
        match part:
            case (
                Attachment(data=data, media_type=media_type)
                # Pydantic AI's `BinaryContent`.
                | {"data": bytes(data), "media_type": str(media_type), "kind": "binary"}
            ):
                found = True
                return _Mark(files.add(data, media_type))
            case bytes() | bytearray():
                found = True
                with suppress(UnicodeError):
                    return part.decode()
                return _Mark(left_out(None, len(part)))
            case dict():
                return {key: shown(item) for key, item in part.items()}
            case list() | tuple() | set() | frozenset():
                return [shown(item) for item in part]
        return part

    with suppress(TypeError, RecursionError):  # A set of models, or a value that holds itself.
        plain = shown(_ANY.to_python(value, by_alias=True, warnings=False))
        return plain if found else value
    return value
