"""A conversation: the growing transcript that a run and its continuations share. Trio only."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

import attrs

from kedi_actors.bridge.ledger import Ledger, Work
from kedi_actors.errors import BudgetExceeded, SubagentError
from kedi_actors.policy.approval import ApprovalDecision, ApprovalRequest
from kedi_actors.policy.budgets import estimate_tokens
from kedi_actors.transcript import (
    Compaction,
    Entry,
    Input,
    Notice,
    Reply,
    ToolCall,
    ToolResult,
    Transcript,
)
from kedi_actors.transcript.compaction import size
from kedi_actors.transcript.rendering import RESULT_BYTES, is_cut, with_distinct_ids

MAX_TURNS = 8

COMPLETED, WRAPPED_UP = "completed", "wrapped up"

_RESUMED = "Go on from where you were, with your tools. Don't repeat what has finished."
_FOLLOWED = "What finished still stands. A new task follows."
_LOST = "Calls from its last moments may be missing above, so check before you repeat an effect. "


class Keeper(Protocol):
    """A database's part in a conversation. If it can't commit, it fails the run and raises."""

    async def commit(self) -> None:
        """Return once all that has happened so far would survive a crash."""

    async def permit(self, intent: Callable[[], None] | None = None) -> None:
        """The same, before new work. `intent` notes what that is, unless the process is leaving."""

    async def confirm_hold(self) -> None:
        """Before work that needs no record. It waits only if the hold may have been lost."""

    def has_deferred(self, profile: str, request: ApprovalRequest) -> bool:
        """Whether that profile's handler deferred this before a restart."""

    async def decision(
        self, call_id: str, profile: str, request: ApprovalRequest
    ) -> ApprovalDecision:
        """Wait, with deadlines paused, for someone to resolve a deferred approval."""


@attrs.define(eq=False, weakref_slot=True)
class Conversation:
    id: str
    entries: list[Entry] = attrs.Factory(list)
    """Only ever appended to, through `add`."""
    session: tuple[str, Any] | None = None
    """An adapter's format, and its backend's own token for this conversation."""
    unsent_task: Input | None = None
    """The last run's task, until a request has carried it."""
    last_run: str | None = None
    last_ending: str | None = None
    """`COMPLETED`, `WRAPPED_UP` or the name of an error. None while that run is live."""
    last_completed: str | None = None
    turns: int = 0
    stragglers: Ledger | None = None
    """What its runs left running. No further run begins until that has ended."""
    scratch: dict[object, Any] | None = None
    """What must outlast attempts and a resume, and is dropped when a run completes."""
    on_change: Callable[[], None] | None = None
    keeper: Keeper | None = None
    has_open_session: bool = False
    """If so, only that session's turns may go on with it."""
    has_cut_result: bool = False
    has_grown: bool = False
    """Whether a reply has come since the last compaction, so that another could help."""
    window: int | None = None
    """The size of context that a provider's refusal has shown."""
    attachments_from: int = 0
    """The attachments of entries before this one have been refused."""
    _carried: int = 0
    """How many entries the last request carried."""
    _call_ids: dict[str, ToolCall | None] = attrs.Factory(dict)
    """Every call's id, with the call for as long as nobody has taken it up."""

    @classmethod
    def of(cls, conversation_id: str, entries: Iterable[Entry]) -> "Conversation":
        self = cls(conversation_id)
        self.reset(entries)
        return self

    def reset(self, entries: Iterable[Entry]) -> None:
        """Begin again from a transcript whose calls are all over."""
        on_change, self.on_change, self.entries = self.on_change, None, []
        for entry in entries:
            self.add(entry)
            if isinstance(entry, Reply):
                self._call_ids |= dict.fromkeys(call.id for call in entry.calls)
                self._carried = len(self.entries)
        self.on_change = on_change

    @property
    def transcript(self) -> Transcript:
        """Safe from any thread, as the list is copied in one step."""
        return Transcript(self.entries)

    # Entries.

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        if type(entry) is ToolResult:
            self._call_ids[entry.call_id] = None
            self.has_cut_result = self.has_cut_result or is_cut(entry)
        elif type(entry) is Reply:
            self.has_grown = True
        elif type(entry) is Compaction:
            self.has_grown, self.has_cut_result = False, True
        if self.on_change:
            self.on_change()

    def set_session(self, format: str, value: Any) -> None:
        self.session = format, value
        if self.on_change:
            self.on_change()

    def note_for_keeper(self) -> None:
        """Something has changed that only a database stores."""
        if self.keeper and self.on_change:
            self.on_change()

    def add_reply(self, reply: Reply) -> Reply:
        """Returns it as it was recorded, with an id of its own for each call."""
        if reply.calls:
            reply = with_distinct_ids(reply, self._call_ids)
            self._call_ids |= {call.id: call for call in reply.calls}
        self.add(reply)
        return reply

    def take_up(self, call: ToolCall) -> ToolCall:
        """`call` is about to be run. One that no reply holds, as a script's, is recorded first."""
        if not self._call_ids.get(call.id):
            [call] = self.add_reply(Reply([call])).calls
        self._call_ids[call.id] = None
        return call

    def reopen(self, calls: Iterable[ToolCall]) -> None:
        """After a `reset`, these turn out not to be over."""
        self._call_ids |= {call.id: call for call in calls}

    def open_call(self, call_id: str) -> ToolCall | None:
        return self._call_ids.get(call_id)

    def close_calls(self, why: str) -> None:
        """Give a result to each call that nobody has taken up."""
        for call in [call for call in self._call_ids.values() if call]:
            self.add(never_started(call, why))

    def not_carried(self) -> list[Input | Notice]:
        return [each for each in self.entries[self._carried :] if isinstance(each, Input | Notice)]

    def carry(self, inputs: Iterable[Input | Notice]) -> None:
        """A request is leaving with every entry so far, and with these."""
        self.unsent_task = None
        for each in inputs:
            self.add(each)
        self._carried = len(self.entries)

    def estimated_tokens(self, overhead: int) -> int:
        """Its size as input: the last that a provider reported, and a guess at what came after."""
        characters = 0
        for entry in reversed(self.entries):
            if isinstance(entry, Compaction):
                return entry.tokens + estimate_tokens(characters)
            if isinstance(entry, Reply) and entry.tokens.input:
                return entry.tokens.input + entry.tokens.output + estimate_tokens(characters)
            characters += size([entry], RESULT_BYTES)
        return estimate_tokens(characters + overhead)

    # Runs.

    def check_continuable(self, run_id: str, *, is_child: bool) -> None:
        problem = self._busy()
        if not problem and not self.last_completed:
            problem = "it didn't complete. Start a new task"
        elif not problem and self.last_completed != run_id:
            problem = f"only the latest completed run can be. Continue {self.last_completed}"
        if problem:
            raise SubagentError(f"{run_id} can't be continued: {problem}.", run_id)
        if is_child and self.turns >= MAX_TURNS:
            raise BudgetExceeded(
                f"{run_id} can't be continued: its conversation has all {MAX_TURNS} turns. "
                "Start a new task.",
                run_id,
            )

    def check_resumable(self, run_id: str) -> None:
        problem = self._busy()
        if not problem and self.last_run != run_id:
            problem = f"its conversation has gone on in {self.last_run}. Use that run's handle"
        elif not problem and self.last_completed == run_id:
            problem = "it completed. Use follow_up to give it more to do"
        if problem:
            raise SubagentError(f"{run_id} can't be resumed: {problem}.", run_id)

    @property
    def has_live_run(self) -> bool:
        return bool(self.last_run and not self.last_ending)

    def _busy(self) -> str | None:
        if self.has_open_session:
            return "it's a turn of a session that is open. Send that session a message"
        if self.has_live_run:
            return f"{self.last_run} is still running. Send it input, or wait for it"
        return None

    def begin_run(self, run_id: str, task: Input | None, *, resuming: bool) -> list[Input]:
        """Returns the run's first input."""
        ending, unsent = self.last_ending, self.unsent_task
        if ending == WRAPPED_UP:
            self.add(Notice("You may call tools again."))
        elif ending not in (None, COMPLETED) and (self.entries and unsent is None):
            caution = _LOST if ending == "RunLost" else ""
            next_step = _RESUMED if resuming else _FOLLOWED
            self.add(Notice(f"Your work was stopped early, by {ending}. {caution}{next_step}"))
        self.last_run, self.last_ending = run_id, None
        self.unsent_task = unsent if resuming else None
        return self.add_task(task)

    def add_task(self, task: Input | None) -> list[Input]:
        """Keep it until a request has carried it. Returns it, after any that is still unsent."""
        if first := [each for each in (self.unsent_task, task) if each]:
            attachments = tuple(a for each in first for a in each.attachments)
            whole = Input("\n\n".join(each.text for each in first), attachments=attachments)
            self.unsent_task = task if first == [task] else whole
        return first

    def end_run(self, run_id: str, ending: str) -> None:
        self.last_run, self.last_ending = run_id, ending
        if ending in (COMPLETED, WRAPPED_UP):
            self.last_completed, self.turns, self.scratch = run_id, self.turns + 1, None

    def add_straggler(self, work: Work) -> None:
        self.stragglers = self.stragglers or Ledger()
        self.stragglers.adopt(work)

    def kept(self, key: object, make: Callable[[], Any]) -> Any:
        """What `scratch` has under `key`, made on first need."""
        if self.scratch is None:
            self.scratch = {}
        if key not in self.scratch:
            self.scratch[key] = make()
        return self.scratch[key]


def never_started(call: ToolCall, why: str | None) -> ToolResult:
    return ToolResult(
        call.id, f"This call never started, because {why}.", "not_started", call.name, (), False
    )
