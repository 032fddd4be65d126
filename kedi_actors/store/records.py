"""Version 2 of the state file. A change to these classes is a new version with a migration."""

import json
from collections.abc import Iterable
from typing import Any, Literal, Self, TypeAlias

import attrs

from kedi_actors.transcript import Entry, Input, Reply, ToolResult, codec

FORMAT = "kedi-actors-state"
VERSION = 2

Status: TypeAlias = Literal["pending", "running", "completed", "failed", "cancelled", "timed_out"]

_LOST = "Cut off while running, because its process ended: effects unknown."


@attrs.frozen
class UsageRecord:
    requests: int
    tool_calls: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None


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

    @property
    def in_flight(self) -> bool:
        return any(run.in_flight for run in self.runs)

    def has_run(self, run_id: str) -> bool:
        return any(run.run_id == run_id for run in self.runs)

    def is_listed_to(self, parent: str | None, owner: str) -> bool:
        return self.listed and (self.parent, self.owner) == (parent, owner)

    def as_lost(self) -> Self:
        """What it has become if nobody is running it any more."""
        if not self.in_flight:
            return self
        calls = {c.id: c for each in self.entries if isinstance(each, Reply) for c in each.calls}
        for each in self.entries:
            if isinstance(each, ToolResult):
                calls.pop(each.call_id, None)
        cut_off = [ToolResult(call.id, _LOST, "cut_off", call.name) for call in calls.values()]
        entries = (*self.entries, *cut_off)

        def lost(run: RunRecord) -> RunRecord:
            message = f"{run.run_id} was still running when its process ended. Resume it to go on."
            error = ErrorRecord("RunLost", message)
            return attrs.evolve(run, status="failed", error=error, entries_after=len(entries))

        runs = tuple(lost(run) if run.in_flight else run for run in self.runs)
        return attrs.evolve(self, runs=runs, entries=entries)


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
