"""What is stored. A change to these classes is a new version, with a migration."""

import hashlib
import json
from collections.abc import Collection, Iterable
from typing import Any, Literal, Self, TypeAlias

import attrs

from kedi_actors.errors import BudgetExceeded, KediError, describe
from kedi_actors.transcript import (
    RESULT_TOOL,
    Entry,
    Input,
    Notice,
    Reply,
    ToolCall,
    ToolResult,
    codec,
)
from kedi_actors.usage import Usage

FORMAT = "kedi-actors-state"
VERSION = 2
NAMED_ANSWERS = 8
"""If a record names this many uncollected answers, all later ones are uncollected too."""

Status: TypeAlias = Literal["pending", "running", "completed", "failed", "cancelled", "timed_out"]

_LOST = "Cut off while running, because its process ended: effects unknown."
_HARMLESS = "This call had had no effect when its process ended. Make it again if you need it."
_UNREAD = "You were stopped before you could read this message:\n"
_STATUSES: dict[str, Status] = {"SubagentCancelled": "cancelled", "SubagentTimeout": "timed_out"}


@attrs.frozen
class UsageRecord:
    requests: int
    tool_calls: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None

    @classmethod
    def of(cls, usage: Usage) -> Self:
        tokens = usage.input_tokens, usage.output_tokens
        return cls(usage.requests, usage.tool_calls, *tokens, usage.cost_usd)

    def as_usage(self) -> Usage:
        return Usage(*attrs.astuple(self))


@attrs.frozen
class ResultRecord:
    task_summary: str
    final_result: Any
    structured: bool
    wrapped_up: bool = False


@attrs.frozen
class ErrorRecord:
    type: str
    message: str
    limit: str | None = None

    @classmethod
    def of(cls, error: KediError) -> Self:
        limit = error.limit if isinstance(error, BudgetExceeded) else None
        return cls(type(error).__name__, str(error), limit)


@attrs.frozen
class RunRecord:
    run_id: str
    status: Status
    revision: int
    usage: UsageRecord
    result: ResultRecord | None
    error: ErrorRecord | None
    entries_before: int = 0
    entries_after: int = 0
    """The length of the transcript when it ended, or so far."""
    schema: Any = None
    """The JSON Schema of its result, if that is structured."""
    typed_by_profile: bool = True
    """False if it was started with another result type than its profile's."""

    @property
    def in_flight(self) -> bool:
        return self.status in ("pending", "running")

    def __attrs_post_init__(self) -> None:
        completed = self.status == "completed"
        if (bool(self.result), bool(self.error)) != (completed, not (completed or self.in_flight)):
            raise ValueError(f"its result and error don't fit the status {self.status!r}")


@attrs.frozen
class SessionRecord:
    """A backend's own name for a conversation. Only an adapter with the same `format` gets it."""

    format: str
    value: Any


@attrs.frozen
class Origin:
    """The call that started a child."""

    call_id: str
    tie: str
    key: str
    """A digest of what it was asked, by which a workflow knows it again."""


@attrs.frozen
class ChildRecord:
    run_id: str
    origin: Origin | None
    is_recent: bool
    """Whether its parent's model has yet to be given a notice of its fate."""
    is_collected: bool
    is_observed: bool
    is_stopped: bool
    """Whether it was being cancelled, and so mustn't come back."""


@attrs.frozen
class Deferral:
    """An approval that waits for someone's decision."""

    id: str
    call_id: str
    profile: str
    """Whose handler deferred it."""
    request: Any


@attrs.frozen
class Spending:
    own: UsageRecord
    subtree: UsageRecord
    starts: int


@attrs.frozen(kw_only=True)
class Unfinished:
    """What another process needs, besides the transcript, to go on with a run or a session."""

    letters: tuple[Input, ...]
    unread: tuple[Input, ...]
    """What it has sent to its scope, whose mailbox isn't stored."""
    children: tuple[ChildRecord, ...]
    going_on: tuple[str, ...] = ()
    """Open calls that only wait, for a child or a decision, and so can be taken up again."""
    harmless: tuple[str, ...] = ()
    """Open calls that can't have had an effect. Any other may have."""
    deferrals: tuple[Deferral, ...] = ()
    spending: Spending | None = None
    seconds_left: float | None = None
    is_wrapping_up: bool = False
    is_streamed: bool = False
    is_due: bool = False
    """For a session, whether another turn is to begin."""
    is_closing: bool = False
    stop: ErrorRecord | None = None
    """What its run ends with, if that was being torn down. Nothing may go on with that run."""


@attrs.frozen
class Sharing:
    """What only a database has of a conversation."""

    tree: str
    """The conversation at the top, which is held, lost and recovered along with this one."""
    held: bool
    """Whether a live process is using it."""
    based_on: int
    """The `serial` that its writer had read. 0 if it's new."""
    unfinished: Unfinished | None = None
    session_key: str | None = None
    uncollected: tuple[str, ...] = ()
    """An open session's turns whose answers nobody has taken. See `NAMED_ANSWERS`."""


@attrs.frozen
class ConversationRecord:
    """Nobody may change the JSON in it, since a store encodes it later and in another thread."""

    id: str
    subagent: str
    parent: str | None
    owner: str | None
    """The key of the scope at the top of its tree."""
    listed: bool
    """Whether `tasks()` lists it to that owner."""
    changed: float
    """When it last did, in seconds since 1970."""
    runs: tuple[RunRecord, ...]
    session: SessionRecord | None
    unsent_task: Input | None
    """A task that no request has carried yet, and so isn't in the transcript."""
    entries: tuple[Entry, ...]
    serial: int = 0
    """It rises with every change."""
    sharing: Sharing | None = None

    @property
    def in_flight(self) -> bool:
        return any(run.in_flight for run in self.runs[-1:])

    @property
    def is_held(self) -> bool:
        return self.sharing is not None and self.sharing.held

    @property
    def unfinished(self) -> Unfinished | None:
        return self.sharing.unfinished if self.sharing else None

    @property
    def session_key(self) -> str | None:
        return self.sharing.session_key if self.sharing else None

    @property
    def has_stopped(self) -> bool:
        """Whether its process ended during a teardown, so that `as_lost` has the real ending."""
        return bool(self.unfinished and self.unfinished.stop) and not self.is_held

    def has_in_flight(self, run_id: str) -> bool:
        return self.in_flight and self.runs[-1].run_id == run_id

    def has_run(self, run_id: str) -> bool:
        return any(run.run_id == run_id for run in self.runs)

    def is_listed_to(self, parent: str | None, owner: str) -> bool:
        return self.listed and (self.parent, self.owner) == (parent, owner)

    def uncollected(self) -> list[RunRecord]:
        """The turns whose answers its session still owed. One that was stopped has none."""
        named = self.sharing.uncollected if self.sharing else ()
        places = {run.run_id: place for place, run in enumerate(self.runs)}
        turns = [self.runs[places[each]] for each in named if each in places]
        if len(turns) == NAMED_ANSWERS:
            turns += self.runs[max(map(places.__getitem__, named)) + 1 :]
        return [run for run in turns if not run.in_flight and run.status != "cancelled"]

    def open_calls(self) -> list[ToolCall]:
        calls = {c.id: c for each in self.entries if isinstance(each, Reply) for c in each.calls}
        for each in self.entries:
            if isinstance(each, ToolResult):
                calls.pop(each.call_id, None)
        return list(calls.values())

    def closing_results(self, but_for: Collection[str] = ()) -> list[ToolResult]:
        """For the calls that were open when its process ended."""
        left = self.unfinished
        # A deferral from before a restart can outlast the start of its call.
        waiting = {each.call_id for each in left.deferrals} & {*left.going_on} if left else ()
        harmless = {*left.harmless, *waiting} if left else ()
        return [
            ToolResult(call.id, _HARMLESS, "not_started", call.name, had_effects=False)
            if call.id in harmless or call.name == RESULT_TOOL
            else ToolResult(call.id, _LOST, "cut_off", call.name)
            for call in self.open_calls()
            if call.id not in but_for
        ]

    def as_lost(self) -> Self:
        """What it has become if nobody is running it any more."""
        if not self.in_flight or self.is_held:
            return self
        entries = (*self.entries, *self.closing_results())
        stop = (left := self.unfinished) and left.stop
        # A session keeps its input for the next turn.
        if left and stop and not (left.is_due or self.session_key):
            unread = [each for each in left.letters if each != self.unsent_task]
            entries += tuple(Notice(f"{_UNREAD}{each.text}") for each in unread if each.text)

        def lost(run: RunRecord) -> RunRecord:
            message = f"{run.run_id} was still running when its process ended. Resume it to go on."
            error = stop or ErrorRecord("RunLost", message)
            status = _STATUSES.get(error.type, "failed")
            return attrs.evolve(run, status=status, error=error, entries_after=len(entries))

        runs = tuple(lost(run) if run.in_flight else run for run in self.runs)
        return attrs.evolve(self, runs=runs, entries=entries)


def hash_of(value: object) -> str:
    """What stands for users' text in a path or an index. It's stored, so it may never change."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def not_json(record: ConversationRecord, error: Exception) -> str:
    """Why a store refuses a conversation that it can't encode."""
    return (
        f"{record.runs[-1].run_id} can't be stored, because its adapter's state isn't JSON: "
        f"{describe(error)}. Keep such values out of its replies and its session."
    )


@attrs.frozen
class Document:
    format: str
    version: int
    conversations: tuple[ConversationRecord, ...]


@attrs.frozen
class Encoded:
    """A conversation with its line of JSON, which is in two parts so that entries can be added."""

    record: ConversationRecord
    _head: bytes
    _entries: bytes

    @classmethod
    def of(cls, record: ConversationRecord, earlier: Self | None = None) -> Self:
        """Raises if anything in it isn't JSON, or couldn't be read back."""
        done, lines = 0, []
        if earlier and (old := earlier.record.entries) and record.entries[: len(old)] == old:
            done, lines = len(old), [earlier._entries]
        fields = codec.unstructure(attrs.evolve(record, entries=record.entries[done:]))
        del fields["sharing"]
        codec.structure(fields, ConversationRecord)
        lines += map(_dump, fields.pop("entries"))
        return cls(record, _dump(fields).removesuffix(b"}"), b", ".join(lines))

    @property
    def size(self) -> int:
        return len(self._head) + len(self._entries)

    @property
    def line(self) -> bytes:
        return b'%b, "entries": [%b]}' % (self._head, self._entries)


def _dump(value: object) -> bytes:
    return json.dumps(value, allow_nan=False).encode()


def document(lines: Iterable[bytes], version: int = VERSION) -> bytes:
    header = f'{{"format": "{FORMAT}", "version": {version}, "conversations": [\n'
    return header.encode() + b",\n".join(lines) + b"\n]}\n"
