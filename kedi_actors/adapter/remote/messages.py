"""All that an owner and its worker say to each other, as tuples that begin with a name.

    To the worker                            To the owner
    load      the adapter, `Setup` and deps  ready       or why it isn't
    begin     an attempt                     ask, tell   a call on `Requests` or `Calls`
    drive     call the adapter               withdraw    whoever asked was cancelled
    answer    to an ask                      returned    from the adapter
    run_tool  an approved call               tool_ended  with its result
    stop      the attempt is fenced          stopped     nothing of the attempt runs any more
    quit      the task has ended             done        it can do no more, and is to be killed
    abort     it's about to be killed

A user's object travels as bytes inside its message, so that failing to read it fails only its use.
"""

import pickle
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

from kedi_actors.errors import BudgetExceeded, ProfileError, ScopeClosed, describe
from kedi_actors.loop.retries import ProviderError
from kedi_actors.loop.step import Draft, StartOver
from kedi_actors.loop.values import CallerCancelled
from kedi_actors.redaction import redact

_MEANINGFUL = StartOver, ProviderError, BudgetExceeded, CallerCancelled, ScopeClosed, ProfileError


Pack: TypeAlias = Callable[[object], bytes]


class Link(Protocol):
    """The owner's line to a worker, on Trio. If `send` or `receive` raises, the worker is lost."""

    async def send(self, messages: list[bytes]) -> None:
        """Deliver these in order. The next call waits for this one."""

    async def receive(self) -> list[bytes]:
        """Wait for the worker's next messages."""

    async def kill(self) -> None:
        """Kill it and its process group. Return only once it's dead, which it may be already."""


class Failure(NamedTuple):
    """An exception that was raised in the other process."""

    module: str
    name: str
    base: type[Exception]
    text: str
    trace: str
    packed: bytes | None

    @classmethod
    def of(cls, error: BaseException, pack: Pack) -> Self:
        """It's redacted here, as only this process knows its own environment."""
        kind, packed = type(error), None
        with suppress(Exception):
            # SystemExit and its kind are news about that process, not orders for this one.
            packed = pack(error) if isinstance(error, Exception) else None
        base = next((each for each in _MEANINGFUL if isinstance(error, each)), Exception)
        text = describe(error).removeprefix(kind.__name__).removeprefix(": ")
        trace = "".join(traceback.format_exception(error))
        return cls(kind.__module__, kind.__name__, base, redact(text), redact(trace), packed)

    def error(self) -> Exception:
        """A copy, or else an exception that reads and means the same. No SDK is loaded for this."""
        error: Exception = type(self.name, (self.base,), {})(self.text)
        if self.packed and self.module in sys.modules:
            with suppress(Exception):
                copy = pickle.loads(self.packed)
                error = copy if describe(copy).endswith(self.text) else error
        error.add_note(f"In the other process: {self.trace}")
        return error


class ShortDraft(NamedTuple):
    """A draft without the instructions, tools and messages that it shares with the one before."""

    shared: int
    rest: tuple[Any, ...]


class Drafts:
    """Each end has one, and passes every draft through it."""

    _last: tuple[Any, ...] = ()

    def shorten(self, draft: Draft) -> ShortDraft:
        parts = draft.instructions, draft.tools, *draft.messages, draft.inputs, draft.must_call
        last, self._last, shared = self._last, parts, 0
        while shared < min(len(last), len(parts)) and last[shared] == parts[shared]:
            shared += 1
        return ShortDraft(shared, parts[shared:])

    def restore(self, short: ShortDraft) -> Draft:
        self._last = self._last[: short.shared] + short.rest
        instructions, tools, *messages, inputs, must_call = self._last
        return Draft(instructions, tuple(messages), inputs, tools, must_call)
