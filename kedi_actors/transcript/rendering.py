"""From a transcript to what a request carries. Every rule about histories is here.

- Turns alternate, and the user's is first: whatever comes between two replies is one `Prompt`.
- Each call has one result, straight after its reply and in the order of the calls.
- Nothing blank is replayed: blank text is left out, and a blank result or answer says so.
- Reasoning goes back only to the model, instructions and tools that it was made for, since it may
  be signed, and only if something follows it in its reply.
- A call's name, id and arguments have a form that every provider accepts.
- A large result is cut, and so is whatever a compaction says.
- An attachment that the model can't take becomes a note that says so.
- For a provider that takes no input straight after results, a short reply comes between them.

An entry is rendered the same way every time, so each request begins as the one before it did and a
provider's cache can serve that part.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import attrs

from kedi_actors import text
from kedi_actors.transcript.attachments import Attachment
from kedi_actors.transcript.compaction import PAGING_TOOL, compacted
from kedi_actors.transcript.entries import (
    Compaction,
    Entry,
    Input,
    Notice,
    Opaque,
    Part,
    Reply,
    Text,
    ToolCall,
    ToolResult,
)

E = TypeVar("E", bound=Entry)

RESULT_BYTES = 64 * 1024
HEAD_BYTES = 48 * 1024
TAIL_CHARACTERS = 2000

_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_NO_ANSWER = Reply("(no answer)")
_NO_START = Notice("(The start of this conversation is left out.)")


@attrs.frozen
class Prompt:
    """The user's side of one turn: the results of the reply before it, and then any input."""

    results: tuple[ToolResult, ...] = ()
    inputs: tuple[Input | Notice, ...] = ()

    @property
    def texts(self) -> list[str]:
        return [each.shown for each in self.inputs]

    @property
    def text(self) -> str:
        """All of its input, to send as one message. Some models refuse two in a row."""
        return "\n\n".join(self.texts)

    @property
    def attachments(self) -> list[Attachment]:
        """Those of its input, which go after `text`. Each result has its own."""
        return [a for each in self.inputs if isinstance(each, Input) for a in each.attachments]


Message: TypeAlias = Prompt | Reply


class Rendered(NamedTuple):
    messages: tuple[Message, ...]
    settled: int
    """How many of them come before the last reply that follows a prompt. 0 if there is none."""
    unsettled: int
    """How many entries there are from that reply on. 0 if there is none."""


def render(entries: Sequence[Entry], format: str, context: str) -> Rendered:
    """The messages for an adapter of this `format`, in a request with this `context`."""
    settled = unsettled = 0
    if Compaction in map(type, entries):
        entries = compacted(entries)
    outcomes = {entry.call_id: entry for entry in entries if type(entry) is ToolResult}
    messages: list[Message] = []
    results: tuple[ToolResult, ...] = ()
    inputs: list[Input | Notice] = []
    for index, entry in enumerate(entries):
        if isinstance(entry, ToolResult | Compaction):
            continue
        if not isinstance(entry, Reply):
            if entry.text.strip():
                inputs.append(entry)
            continue
        reply, answers = _replayed(entry, outcomes, format, context)
        if not reply.parts:
            if entry.finish != "stop" or entry is entries[-1]:
                continue
            reply = _NO_ANSWER  # Or the request would look like the one that got no answer.
        if results or inputs:
            messages.append(Prompt(results, tuple(inputs)))
            if reply is not _NO_ANSWER:
                settled, unsettled = len(messages), len(entries) - index
        elif not messages:  # As in a slice of a transcript.
            messages.append(Prompt(inputs=(_NO_START,)))
        elif isinstance(last := messages.pop(), Reply):
            reply = attrs.evolve(reply, parts=last.parts + reply.parts)
        messages.append(reply)
        results, inputs = answers, []
    if results or inputs:
        messages.append(Prompt(results, tuple(inputs)))
    return Rendered(tuple(messages), settled, unsettled)


@attrs.define(eq=False)
class Renderer:
    """`render` for a transcript that grows, at a cost that doesn't.

    The messages before the last reply are kept, and given again as the same objects.
    """

    _terms: tuple[str, str, int | None] | None = None
    _settled: tuple[Message, ...] = ()
    _start: int = 0
    """The first entry that isn't among those."""

    def render(
        self,
        entries: Sequence[Entry],
        waiting: Sequence[Input | Notice],
        format: str,
        context: str,
        attachments_from: int | None,
    ) -> tuple[Message, ...]:
        """`waiting` follows, for this once. With None, all attachments are left out."""
        terms = format, context, attachments_from
        if terms != self._terms or _changes_the_past(entries[self._start :]):
            self._terms, self._settled, self._start = terms, (), 0
        rest = [*entries[self._start :], *waiting]
        refused = len(rest) if attachments_from is None else attachments_from - self._start
        if refused > 0:
            rest[:refused] = map(without_attachments, rest[:refused])
        messages, settled, unsettled = render(rest, format, context)
        if self._settled:  # These take the place of the notice that the start is left out.
            messages, settled = self._settled + messages[1:], settled + len(self._settled) - 1
        if unsettled:
            self._settled, self._start = messages[:settled], len(entries) + len(waiting) - unsettled
        return messages


def _changes_the_past(entries: Iterable[Entry]) -> bool:
    """A compaction does, and so does the late result of an earlier call."""
    calls = set()
    for entry in entries:
        if type(entry) is Reply:
            calls |= {call.id for call in entry.calls}
        elif type(entry) is Compaction or (
            type(entry) is ToolResult and entry.call_id not in calls
        ):
            return True
    return False


def without_attachments(entry: E) -> E:
    if not (isinstance(entry, Input | ToolResult) and entry.attachments):
        return entry
    notes = (f"[Left out, as this model can't take it: {each}]" for each in entry.attachments)
    return attrs.evolve(entry, text="\n".join([entry.text, *notes]), attachments=())


def with_input_apart(messages: Iterable[Message]) -> tuple[Message, ...]:
    """Mistral's models insist on this. Others are spared words that they never said."""
    apart: list[Message] = []
    for each in messages:
        if isinstance(each, Prompt) and each.results and (said := (*_files(each), *each.inputs)):
            results = tuple(attrs.evolve(result, attachments=()) for result in each.results)
            apart += [Prompt(results), Reply("OK."), Prompt(inputs=said)]
        else:
            apart.append(each)
    return tuple(apart)


def _files(prompt: Prompt) -> Iterable[Input]:
    """Such a model takes the attachments of results only from the user, so they count as input."""
    for each in prompt.results:
        if each.attachments:
            said = f"Attached to the result of {each.tool_name} ({each.call_id}):"
            yield Input(said, each.call_id, attachments=each.attachments)


def _replayed(
    reply: Reply, outcomes: Mapping[str, ToolResult], format: str, context: str
) -> tuple[Reply, tuple[ToolResult, ...]]:
    """The reply as it's sent back, and the results of its calls."""
    readable = reply.format == format
    intact = readable and reply.context == context
    parts: list[Part] = []
    results = []
    for part in reply.parts:
        if isinstance(part, Opaque):
            if intact or (readable and not part.is_reasoning):
                parts.append(part)
        elif isinstance(part, Text):
            if part.text.strip():
                parts.append(
                    part if intact or part.data is None else Text(part.text, part.commentary)
                )
        else:
            parts.append(call := _acceptable(part, intact))
            results.append(_answering(call, outcomes.get(part.id)))
    while parts and isinstance(last := parts[-1], Opaque) and last.is_reasoning:
        parts.pop()
    if reply.parts != tuple(parts):
        reply = attrs.evolve(reply, parts=parts)
    return reply, tuple(results)


def _acceptable(call: ToolCall, intact: bool) -> ToolCall:
    is_plain = call.name.isascii() and call.name.isidentifier()
    name = (call.name if is_plain else _NOT_IN_A_NAME.sub("_", call.name))[:64] or "unnamed"
    call_id, data = call.id, call.data
    if not intact:  # A provider accepts its own ids, and some models depend on their form.
        call_id, data = call_id if _PORTABLE_ID.fullmatch(call_id) else digest(call_id), None
    if call.is_well_formed and (call_id, name, data) == (call.id, call.name, call.data):
        return call
    return ToolCall(call_id, name, call.arguments, data)


def _answering(call: ToolCall, result: ToolResult | None) -> ToolResult:
    if result is None:
        return ToolResult(call.id, "No result was recorded: effects unknown.", "cut_off", call.name)
    result = shown(result)
    if result.call_id == call.id and result.tool_name == call.name:
        return result
    return attrs.evolve(result, call_id=call.id, tool_name=call.name)


def shown(result: ToolResult) -> ToolResult:
    """A result as the model reads it. The end of a long one is kept, as logs end in the error."""
    whole = result.text
    if not is_cut(result):
        return result if whole.strip() else attrs.evolve(result, text="(no output)")
    head = text.head(whole, HEAD_BYTES)
    gap = (
        f"\n\n[Cut: this result has {len(whole):,} characters. To read on, call {PAGING_TOOL} with "
        f"call_id={text.json_line(result.call_id)} and offset={len(head)}. It ends:]\n\n"
    )
    return attrs.evolve(result, text=head + gap + whole[-TAIL_CHARACTERS:])


def is_cut(result: ToolResult) -> bool:
    return len(result.text) > RESULT_BYTES or text.size(result.text) > RESULT_BYTES


def with_distinct_ids(reply: Reply, taken: Iterable[str]) -> Reply:
    """Results are matched by id. Some models give none, or the same one again and again."""
    seen, parts = set(taken), []
    for part in reply.parts:
        if isinstance(part, ToolCall):
            while not part.id or part.id in seen:
                part = ToolCall(
                    digest(f"{part.id} {len(seen)}"), part.name, part.arguments_json, part.data
                )
            seen.add(part.id)
        parts.append(part)
    return reply if reply.parts == tuple(parts) else attrs.evolve(reply, parts=parts)


def digest(content: str) -> str:
    """Nine letters and digits, which is the only form of call id that Mistral takes."""
    return hashlib.sha256(content.encode(errors="backslashreplace")).hexdigest()[:9]
