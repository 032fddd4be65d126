"""The plain values that pass between the runtime and an adapter."""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import attrs

from kedi_actors.policy.approval import Risk
from kedi_actors.redaction import redact
from kedi_actors.text import json_line
from kedi_actors.transcript import Attachment, Input, Message, Notice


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
    supports_attachments: bool = False
    supports_streaming: bool = False
    """Whether a stream gets text as it's generated. If not, it gets each reply whole."""


@attrs.frozen
class RunInfo:
    """What `current_run()` gives."""

    run_id: str
    revision: int
    cwd: Path
    call_id: str
    deps: Any = attrs.field(default=None, repr=False)


class CallRecord(Protocol):
    """What a tool's body reports to, from whichever thread or process it's on."""

    def info(self) -> RunInfo: ...
    def begin(self) -> None: ...
    def succeed(self, result: str, attachments: tuple[Attachment, ...] = ()) -> None: ...
    def crash(self, error: BaseException) -> None: ...


Body: TypeAlias = Callable[[CallRecord, dict[str, Any]], Awaitable[None]]
"""On Trio, runs an approved call of a host tool. It can be pickled if the user's function can."""

Worker: TypeAlias = Callable[[str, CallRecord, dict[str, Any]], Awaitable[None]]
"""Runs the body of that name in another process."""


@attrs.frozen(kw_only=True, eq=False)
class Setup:
    """What is the same for every run of one profile."""

    profile: str
    model: Any
    instructions: str
    settings: Mapping[str, Any] = attrs.field(repr=False)
    bodies: Mapping[str, Body] = attrs.Factory(dict)
    """The profile's own tools by name, for an adapter that runs them in another process."""
    private_paths: tuple[Path, ...] = ()
    """The runtime's stored state, which a backend's own tools may not touch. Some may not exist."""
    skill_paths: tuple[Path, ...] = ()
    """The folders of the profile's skills, which a backend's shell must be able to read."""


@attrs.frozen(eq=False)
class ToolSpec:
    """A tool as a model sees it. The same tool is the same object in every request."""

    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema. The runtime validates, so send it as it is, and not in a strict mode."""
    read_only: bool = False


@attrs.frozen(eq=False)
class Request:
    """One request to a model."""

    run_id: str
    conversation_id: str
    instructions: str
    messages: tuple[Message, ...]
    """`Prompt`s and `Reply`s by turns, ready to send."""
    inputs: tuple[Input | Notice, ...]
    """What no earlier request has carried. It's also in the last of `messages`."""
    tools: tuple[ToolSpec, ...]
    output_schema: dict[str, Any] | None
    """The object schema that the answer must fit, or None for a text run."""
    must_call: bool
    """Whether to make the model call some tool. If the provider refuses that, it's turned off."""
    model: Any = attrs.field(repr=False)
    settings: Mapping[str, Any] = attrs.field(repr=False)
    connection: Any = attrs.field(repr=False)
    """What the adapter's `connect` returned."""
    on_text: Callable[[str], None] | None = attrs.field(default=None, repr=False)
    """If the run is streamed, call it with each piece of the reply's text, never reasoning."""


class AgentTool(Protocol):
    """One call to a tool of an application's own agent. Its coroutines run on asyncio."""

    @property
    def risk(self) -> Risk: ...
    @property
    def alone(self) -> bool: ...
    @property
    def parameters(self) -> dict[str, Any]: ...

    async def check(self, written: dict[str, Any], risk: Risk) -> dict[str, Any]:
        """The validated arguments, which are then put before the approvals at this risk."""

    async def run(self, arguments: dict[str, Any]) -> object: ...


class NeedsApproval(BaseException):
    """From `AgentTool.run`: nothing was done, and the call has to be approved as `sensitive`.

    It isn't an `Exception`, since any of those is the call's result.
    """


class CallerCancelled(Exception):
    """Raised by an adapter whose SDK was cancelled by the caller's own means."""


def edit_notice(arguments: Mapping[str, Any]) -> str:
    """The line that tells a model what was run in place of the call that it wrote."""
    ran = redact(json_line(arguments))
    return f"An approval changed this call. It ran with these arguments: {ran}"
