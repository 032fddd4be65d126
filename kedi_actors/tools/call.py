"""A call, and the narrow context that a tool gets with it: its references and its run's facts.

A tool writes its own result on its call, from whichever thread it runs on, so no cancellation can
come between a result and the record of it.
"""

import contextvars
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

import attrs

from kedi_actors import text
from kedi_actors.actors.lifecycle import Status, Tie
from kedi_actors.actors.mailbox import Receipt, Reference
from kedi_actors.bridge.service import Services
from kedi_actors.errors import KediError, ScopeClosed, describe
from kedi_actors.loaded import is_for_the_model
from kedi_actors.log import logger
from kedi_actors.loop.attempt_view import Fence, Inbox
from kedi_actors.loop.conversation import Conversation, never_started
from kedi_actors.loop.order import Place
from kedi_actors.loop.values import CallRecord, RunInfo, Worker, edit_notice
from kedi_actors.policy.ceiling import Ceiling
from kedi_actors.redaction import redact
from kedi_actors.result import SubagentResult
from kedi_actors.schemas import Output
from kedi_actors.transcript import Attachment, ToolCall, ToolResult, Transcript

ERROR_BYTES = 8 * 1024

current_call: contextvars.ContextVar[CallRecord] = contextvars.ContextVar("kedi_call")


def cut_off(cause: str | None) -> str:
    return f"Cut off while running, because {cause or 'its backend stopped'}: effects unknown."


class Child(Protocol):
    """A run, as the model that started it knows it."""

    @property
    def run_id(self) -> str: ...
    @property
    def subagent(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def status(self) -> Status: ...
    @property
    def revision(self) -> int: ...
    @property
    def reference(self) -> Reference: ...
    @property
    def outcome(self) -> SubagentResult | KediError | None: ...
    @property
    def own_transcript(self) -> Transcript:
        """Without the earlier turns of its conversation."""

    def wait(self) -> Awaitable[None]: ...
    def cancel(self, why: str) -> bool: ...


class Children(Protocol):
    """What a task's model starts its children through."""

    @property
    def runs(self) -> Mapping[str, Child]:
        """All that it has started, in any revision. An id resolves here or nowhere."""

    async def delegate(
        self, subagent: str, task: str, output: Output | None, tie: Tie, after: str | None = None
    ) -> Child: ...

    async def recall(self, run_id: str) -> Child | None:
        """One that is stored for this profile and owner. It's only to read, and not in `runs`."""

    def collect(self, run_id: str) -> None:
        """The model has been given this one's outcome."""

    def is_uncollected(self, run_id: str) -> bool:
        """Whether the model has yet to learn how this one ends."""

    def observe(self, run_id: str) -> None:
        """The model no longer has to wait for this one."""


@attrs.frozen
class SentMessage:
    to: str
    text: str
    message_id: str
    reference: Reference


@attrs.define(eq=False, kw_only=True)
class ToolContext:
    """What the tools of one attempt share."""

    subagent: str
    revision: int
    fence: Fence
    inbox: Inbox
    conversation: Conversation
    ceiling: Ceiling
    services: Services
    cleanup_timeout: float
    parent: Reference
    children: Children | None
    background: bool
    """Whether its children may run in the background."""
    deps: object
    worker: Worker | None = None
    sent: tuple[SentMessage, ...] = ()

    def send(self, to: str, reference: Reference, message: str, interrupt: bool) -> Receipt:
        receipt = reference.send(message, self.fence, interrupt=interrupt)
        if receipt.message_id:
            self.sent += (SentMessage(to, message, receipt.message_id, reference),)
        return receipt


@attrs.define(eq=False)
class Call:
    request: ToolCall
    context: ToolContext
    place: Place
    children: Sequence[tuple[str, Child]] = ()
    """Those that it had started before a restart, each with a digest of what it was asked."""
    if_lost: Literal["harmless", "goes on", "unknown"] = "harmless"
    """What another process would make of it, were this one to die now."""
    started: bool = False
    has_effects: bool = False
    result: ToolResult | None = None
    progress: str = ""
    """What the model should know if the call is cut off."""
    waiting_on: str = "tool"
    approved: dict[str, Any] | None = None
    """For a call that the backend runs itself, the arguments that it may use."""
    edited: dict[str, Any] | None = None
    """The arguments as the model may see them, if an approval has changed them."""
    on_late_result: Callable[["Call"], None] | None = None

    def info(self) -> RunInfo:
        context = self.context
        cwd = context.ceiling.cwd or Path.cwd()
        return RunInfo(context.fence.run_id, context.revision, cwd, self.request.id, context.deps)

    def begin(self) -> None:
        """The last check before the tool has any effect."""
        self.context.fence.check()
        self.started = True

    def intend(self) -> None:
        self.if_lost = "unknown"

    def succeed(self, result: str, attachments: tuple[Attachment, ...] = ()) -> None:
        self.end(result, "completed", attachments)

    def fail(self, problem: str) -> None:
        self.end(text.shorten(problem, ERROR_BYTES), "failed")

    def crash(self, error: BaseException) -> None:
        """Record that the tool raised, unless that only shows it being cut off."""
        name, problem = self.request.name, redact(describe(error))
        if is_for_the_model(error):  # No fault to log.
            self.fail(redact(str(error)))
            return
        if not self.context.fence.cause:
            self.fail(f"{name} failed: {problem}")
        elif self.started and not isinstance(error, ScopeClosed):
            self.fail(f"{self._cut_off()} It raised {problem}")
        else:
            return
        if not BaseExceptionGroup("", [error]).subgroup(KeyboardInterrupt):
            where = self.context.subagent, self.context.fence.run_id
            logger.warning("In %r (%s), %s raised:", *where, name, exc_info=error)

    def end(self, words: str, status: Any, attachments: tuple[Attachment, ...] = ()) -> None:
        self.result = self._as_result(words, status, attachments)
        # Read after the result is set, as the runner sets this before it reads the result.
        if self.on_late_result:
            self.on_late_result(self)

    def outcome(self) -> ToolResult:
        if self.result:
            return self.result
        if not self.started:
            return never_started(self.request, self.context.fence.cause)
        return self._as_result(self._cut_off(), "cut_off")

    def _cut_off(self) -> str:
        return f"{cut_off(self.context.fence.cause)} {self.progress}".rstrip()

    def _as_result(
        self, words: str, status: Any, attachments: tuple[Attachment, ...] = ()
    ) -> ToolResult:
        if self.edited is not None and self.started:
            words = f"{edit_notice(self.edited)}\n{words}"
        request, effects = self.request, self.started and self.has_effects
        return ToolResult(request.id, words, status, request.name, attachments, effects)
