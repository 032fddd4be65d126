"""A transcript as users get it: a sequence of entries that can be printed, saved and loaded."""

import bisect
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self, overload

import attrs

from kedi_actors import text
from kedi_actors.transcript.entries import (
    RESULT_TOOL,
    Compaction,
    Entry,
    Input,
    Notice,
    Reply,
    Text,
    ToolCall,
    ToolResult,
)


def _as_entries(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    return tuple(entries)


@attrs.frozen(repr=False)
class Transcript(Sequence[Entry]):
    """A conversation at one moment: a sequence of entries such as `Input` and `Reply`."""

    entries: tuple[Entry, ...] = attrs.field(default=(), converter=_as_entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.entries)

    @overload
    def __getitem__(self, index: int) -> Entry: ...
    @overload
    def __getitem__(self, index: slice) -> "Transcript": ...
    def __getitem__(self, index: int | slice) -> "Entry | Transcript":
        return Transcript(self.entries[index]) if isinstance(index, slice) else self.entries[index]

    def __repr__(self) -> str:
        return f"<Transcript of {len(self)} entries>"

    def __str__(self) -> str:
        return "\n".join(text.labelled(label, words) for label, words in self._labelled())

    @property
    def results(self) -> list[ToolResult]:
        """What became of each tool call, as last recorded."""
        latest = {entry.call_id: entry for entry in self if isinstance(entry, ToolResult)}
        return [result for result in latest.values() if result.tool_name != RESULT_TOOL]

    @property
    def last_answer(self) -> str | None:
        """The model's latest whole answer, even one that wasn't published. JSON, if structured."""
        for entry in reversed(self.entries):
            if isinstance(entry, Reply) and entry.finish == "stop":
                if (final := entry.final_text) and not final.commentary:
                    return final.text
                if {call.name for call in entry.calls} == {RESULT_TOOL}:
                    return entry.calls[-1].arguments_json
        return None

    def to_json(self) -> str:
        """All of it, including the providers' opaque data, for `from_json`."""
        from kedi_actors.transcript import codec  # Loads cattrs.

        return json.dumps(codec.document(self.entries), allow_nan=False)

    @classmethod
    def from_json(cls, content: str | bytes) -> Self:
        """Read what `to_json` wrote, in this release or an earlier one. Raises `ValueError`."""
        from kedi_actors.transcript import codec

        return cls(codec.read_document(content))

    def summary(self, limit: int, *, with_input: bool = False) -> list[dict[str, Any]]:
        """What was said and done, in about `limit` bytes of JSON.

        The latest steps are kept. Without the input it is for a parent, which must not have an
        effect repeated, so calls that had effects and notices about children come before those.
        """
        calls = {c.id: c for entry in self if isinstance(entry, Reply) for c in entry.calls}
        latest = {id(result) for result in self.results if result.status != "not_started"}
        items: list[dict[str, str]] = []
        effects: set[int] = set()
        for entry in self:
            if isinstance(entry, Reply):
                answers = [c.arguments_json for c in entry.calls if c.name == RESULT_TOOL]
                items += [{"said": said} for said in (entry.text, *answers) if said]
            elif isinstance(entry, Input) and with_input:
                items.append({"was_asked": entry.shown})
            elif isinstance(entry, Notice):
                effects.add(len(items))
                items.append({"was_told": entry.text})
            elif isinstance(entry, ToolResult) and id(entry) in latest:
                if entry.had_effects:
                    effects.add(len(items))
                call = calls.get(entry.call_id, ToolCall("", entry.tool_name))
                items.append(
                    {"called": f"{call.name} {call.arguments_json}", entry.status: entry.text}
                )
        sizes = [text.size(text.json_line(value)) for item in items for value in item.values()]
        # The largest share at which all fit, so that short steps leave their room to long ones.
        share = 120 + bisect.bisect(
            range(121, limit), limit * 0.9, key=lambda n: sum(min(s, n) + 24 for s in sizes)
        )
        first = () if with_input else effects
        kept: dict[int, dict[str, Any]] = {}
        for index in sorted(range(len(items)), key=lambda i: (i in first, i), reverse=True):
            short = {key: text.shorten(value, share) for key, value in items[index].items()}
            if (limit := limit - text.size(text.json_line(short))) < 0:
                kept[-1] = {"steps_left_out": len(items) - len(kept)}
                break
            kept[index] = short
        return [kept[index] for index in sorted(kept)]

    def _labelled(self) -> Iterator[tuple[str, str]]:
        for entry in self:
            if isinstance(entry, Input):
                sender = entry.sender
                yield f"from {sender.subagent} ({sender.run_id})" if sender else "user", entry.text
                yield from (("attached", str(each)) for each in entry.attachments)
            elif isinstance(entry, Compaction):
                yield "compaction", entry.summary or "Earlier results are cut short from here on."
            elif isinstance(entry, Notice):
                yield "notice", entry.text
            elif isinstance(entry, ToolResult):
                outcome = f" ({entry.status.replace('_', ' ')})" if entry.is_error else ""
                yield f"result of {' '.join(entry.tool_name.split())}{outcome}", entry.text
                yield from (("attached", str(each)) for each in entry.attachments)
            else:
                ending = "" if entry.finish == "stop" else f" ({entry.finish.replace('_', ' ')})"
                for part in entry.parts:
                    if isinstance(part, ToolCall):
                        yield "call", f"{part.name} {part.arguments_json}"
                    elif isinstance(part, Text) and part.text.strip():
                        yield f"model{ending}", part.text
