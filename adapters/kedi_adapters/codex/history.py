"""What a request carries in place of Codex's own history: its preamble, and then the transcript.

The thread can't be edited, and it isn't true. After an interrupt it says "aborted by user" of each
open call, even one whose result came in time, and it forgets the calls that a script had made.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import attrs

from kedi_actors.adapter import Message, Prompt, Request
from kedi_adapters.codex import wire
from kedi_adapters.provider import Json


@attrs.define
class History:
    """A compaction lasts as long as the thread. A new one starts from the whole transcript."""

    interim: dict[str, str] = attrs.Factory(dict)
    """What Codex said of commands that it let run on, which have no result until they end."""
    summary: str | None = None
    """Of a compaction that no request has followed yet."""
    _head: list[Json] | None = None
    """Codex's preamble, or all that it made of the conversation by compacting it."""
    _last_covered: int | None = None
    _covered_inputs: frozenset[str] = frozenset()

    @contextmanager
    def awaiting(self, call_id: str) -> Iterator[None]:
        """A script that runs on may have a call open as a request leaves. It wasn't cut off."""
        self.interim[call_id] = ""
        try:
            yield
        finally:
            self.interim.pop(call_id, None)

    def items(self, own: list[Json], messages: Sequence[Message]) -> list[Json]:
        summary, self.summary = self.summary, None
        said = (wire.words(item["content"]) for item in own if item.get("role") == "user")
        if summary and any(summary in each for each in said):  # An interrupt may have undone it.
            self._head = own
            self._last_covered, last = len(messages) - 1, messages[-1]
            inputs = last.inputs if isinstance(last, Prompt) else ()
            self._covered_inputs = frozenset(each.id for each in inputs)
        elif self._head is None:
            self._head = list(filter(_is_preamble, own))
        if self._last_covered is not None:
            last, *later = messages[self._last_covered :]
            inputs = last.inputs if isinstance(last, Prompt) else ()
            new = tuple(each for each in inputs if each.id not in self._covered_inputs)
            messages = [Prompt(inputs=new), *later]
        return [*self._head, *wire.items(messages, self.interim)]


def already_carried(request: Request) -> list[Message]:
    """Its messages, without the input that it would be the first to carry."""
    *earlier, last = request.messages
    if isinstance(last, Prompt):
        last = Prompt(last.results, tuple(i for i in last.inputs if i not in request.inputs))
    return [*earlier, last]


def _is_preamble(item: Json) -> bool:
    if item.get("role") == "user":
        return wire.words(item["content"]).startswith("<environment_context>")
    return item.get("role") in ("developer", "system")
