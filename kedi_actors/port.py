"""The port: all that an adapter sees of the runtime.

An adapter turns a `Setup` into a `Driver`, once. The runtime then calls the driver with a `Port`
whenever the model has something to read, and the driver returns the model's answer::

    resume from `port.state`, closing open tool calls with `results_of`
    repeat:
        take_input -> admit_request -> save, confirm_delivery -> (request) -> end_request, save
        return if the model answered, else say(commentary) and call_tools

Late input, repairs and reminders are just more input followed by another call, so a driver never
has to think about them. A driver may be cancelled at any await: whatever it last saved is what
the next call resumes from.

The coroutines here ask for something, and raise once the attempt is fenced. The plain methods only
tell: they never block or raise, and they take effect in the order called.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol, TypeAlias, TypeVar

import attrs

from kedi_actors.text import json_line

T = TypeVar("T")

Serve: TypeAlias = Callable[[Callable[[T], None]], Awaitable[None]]
"""Passes what it offers to its argument, then runs until cancelled. Its cleanup must be bounded."""

Stop: TypeAlias = Callable[[], Awaitable[str | None]]
"""Stops a backend. If that had hung, it returns what is known of why, for a timeout's error."""


@attrs.frozen(kw_only=True)
class Capabilities:
    """What an adapter can do. Profiles are checked against this before anything runs."""

    supports_tools: bool = True
    supports_subagents: bool = True
    supports_background: bool = True
    supports_structured_results: bool = True
    supports_live_input: bool = True
    supports_stream_events: bool = True
    supports_token_limits: bool = True
    supports_tool_limits: bool = True
    supports_sandbox: bool = True
    """False if it has tools of its own that `sandbox` can't bind."""


@attrs.frozen
class RunInfo:
    run_id: str
    revision: int
    cwd: Path
    call_id: str


class Entry(Protocol):
    """A call's line in the journal, which a tool's body writes from whichever thread it's on."""

    def info(self) -> RunInfo: ...
    def begin(self) -> None: ...
    def succeed(self, result: str) -> None: ...
    def crash(self, error: BaseException) -> None: ...


Body: TypeAlias = Callable[[Entry, dict[str, Any]], Awaitable[None]]
"""On Trio, runs an approved call of a host tool. It can be pickled if the user's function can."""


@attrs.frozen(kw_only=True)
class Setup:
    """What is the same for every run of one profile."""

    profile: str
    model: object
    instructions: str
    settings: Mapping[str, Any]
    bodies: Mapping[str, Body] = attrs.Factory(dict)
    """The profile's own tools by name, for an adapter that has a `Worker` to run them in."""
    private_paths: tuple[Path, ...] = ()
    """The runtime's stored state, which a backend's own tools may not touch. Some may not exist."""
    skill_paths: tuple[Path, ...] = ()
    """The folders of the profile's skills, which a backend's shell must be able to read."""


@attrs.frozen(eq=False)
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, Any]
    read_only: bool = False


@attrs.frozen
class ToolCall:
    id: str
    name: str
    arguments: Mapping[str, Any] | str
    """As the model wrote them: the runtime parses and validates."""


@attrs.frozen
class ToolResult:
    call_id: str
    text: str
    is_error: bool = False


def edit_notice(arguments: Mapping[str, Any]) -> str:
    """The line that tells a model what was run in place of the call that it wrote."""
    return f"An approval changed this call. It ran with these arguments: {json_line(arguments)}"


@attrs.frozen
class Input:
    """Text for the model, to be sent as one user message."""

    id: str
    text: str


Answer: TypeAlias = str | dict[str, Any]
"""The model's last word: text, or for a structured run its result as a dict or as JSON text."""

# For adapters that ask for a structured answer through a tool of their own.
RESULT_TOOL = "submit_result"
RESULT_TOOL_DESCRIPTION = "Give your final result. Call this alone, once all other work is done."
RESULT_RECEIVED = "Received. If anything else follows, take it into account and answer again."


class Port(Protocol):
    @property
    def run_id(self) -> str: ...

    @property
    def conversation_id(self) -> str:
        """Shared by a run and its continuations."""

    @property
    def tools(self) -> Sequence[ToolSpec]: ...

    @property
    def output_schema(self) -> dict[str, Any] | None:
        """The object schema that the answer must fit, or None for a text run."""

    @property
    def cwd(self) -> Path:
        """Resolved. The backend's own tools may write nowhere else."""

    @property
    def sandbox(self) -> str | None:
        """The run's level, if it or an ancestor names one."""

    @property
    def state(self) -> Any:
        """What `save` was last given in this conversation, or None at its beginning."""

    async def take_input(self, *, for_request: bool = False) -> list[Input]:
        """Return the undelivered input that this call hasn't taken yet, in the order accepted.

        `for_request` first waits for that request's slot, so that nothing sent meanwhile is missed.
        """

    async def admit_request(self) -> None:
        """Wait for a request slot and charge one request. Call it before every try."""

    async def call_tools(self, calls: Sequence[ToolCall]) -> list[ToolResult]:
        """Run calls, given in order. Cancelling this wait doesn't stop them or lose a result."""

    async def results_of(self, call_ids: Sequence[str]) -> list[ToolResult]:
        """Look up calls of an earlier attempt: the real result, or why there is none."""

    async def begin_native(self, call: ToolCall, risk: str) -> dict[str, Any] | ToolResult:
        """Charge and approve a call that the backend runs itself.

        Returns the denial, or the arguments to run it with, which a handler may have edited.
        """

    async def keep(self, serve: Serve[T]) -> T:
        """On Trio, get the task's one lasting resource, starting it if it isn't running.

        It outlives attempts. When the task ends it's cancelled, and joined like any other work.
        """

    def end_native(self, result: ToolResult) -> None:
        """A call that `begin_native` allowed has run."""

    def confirm_delivery(self, input_ids: Sequence[str], call_ids: Sequence[str] = ()) -> None:
        """This input and these results are in the saved state and are being sent right now."""

    def end_request(
        self,
        input_tokens: int = 0,
        output_tokens: int = 0,
        *,
        cache_read_tokens: int = 0,
        cache_write_tokens: int = 0,
        error: str = "",
    ) -> None:
        """Give back the request slot, and report what the request used or the kind of its error.

        `input_tokens` includes those read from and written to the provider's cache.
        """

    def say(self, text: str) -> None:
        """Report a complete assistant message that isn't the answer."""

    def save(self, state: Any) -> None:
        """Keep resume state. The adapter must not change it afterwards."""

    def native_stop(self, stop: Stop) -> AbstractContextManager[None]:
        """Within this block, a teardown awaits `stop()` on Trio before it cancels the driver."""


class Worker(Protocol):
    """Another process that does a task's work. Its work goes in the attempt's ledger."""

    async def run_tool(self, name: str, entry: Entry, arguments: dict[str, Any]) -> None:
        """Run one of `Setup.bodies` there."""

    def kill_if_busy(self) -> bool:
        """A teardown has missed its bound. On True it waits once more, for this death."""


class OwnerPort(Port, Protocol):
    """The port as a driver first gets it, before it has crossed anything."""

    def work_in(self, worker: Worker) -> None:
        """For the rest of the task."""


Driver: TypeAlias = Callable[[Port], Awaitable[Answer]]


class MoreInput(Exception):
    """Raised by a driver that finds new input as it's about to retry. It's then called again."""


class CallerCancelled(Exception):
    """Raised by a driver whose SDK was cancelled by the caller's own means."""
