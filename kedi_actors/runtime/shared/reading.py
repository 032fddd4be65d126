"""Reading a stream that another process writes.

Each delta is a command and its answer. Nobody answers once the run has ended or its process has
died, so the text that was still unread then comes from the stored transcript.
"""

import collections
import secrets
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Self

import attrs

from kedi_actors.errors import ScopeClosed
from kedi_actors.loop.stream import TextDelta
from kedi_actors.runtime.owner import Owner
from kedi_actors.runtime.shared.asking import Mirror
from kedi_actors.transcript import Entry, Notice, Reply, new_id


@attrs.define(eq=False)
class RemoteReader:
    _owner: Owner
    _mirror: Mirror
    _ask: Callable[[dict[str, Any]], Awaitable[dict[str, Any] | None]]
    _run_id: str | None = None
    """None for a session, whose stream outlasts its runs."""
    _id: str = attrs.Factory(lambda: secrets.token_hex(8))
    _count: int = 0
    _due: collections.deque[TextDelta] = attrs.Factory(collections.deque)
    _is_over: bool = False
    _last: TextDelta | None = None
    _said: str = ""
    """All that it has been given of that one's message."""
    _entries: int = 0
    """The transcript's length when that one was read."""
    _was_open: bool = False
    """Whether its message was still being written then."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> TextDelta:
        if not (self._due or self._is_over or self._owner.closed):
            body = {"do": "read", "reader": self._id, "count": self._count}
            with suppress(ScopeClosed):  # Which ends it, as it does a local one.
                self._take(await self._owner.host.call(self._ask, body))
        if not self._due:
            raise StopAsyncIteration
        return self._due.popleft()

    def _take(self, answer: dict[str, Any] | None) -> None:
        if answer is None or answer["is_new_reader"]:
            unread = self._finish_message()
            if answer is None:
                self._read_stored(unread)
        if not (answer and answer["value"]):
            self._is_over = True
            return
        delta, last = TextDelta(*answer["value"]), self._last
        is_same = last and last.message_id == delta.message_id
        self._said = (self._said if is_same else "") + delta.text
        self._entries, self._was_open = answer["place"]
        self._count, self._last = self._count + 1, delta
        self._due.append(delta)

    def _finish_message(self) -> int:
        """Give the rest of it, or abandon it. Returns where the entries after it begin."""
        last, self._last, entries = self._last, None, self._mirror.record.entries
        if last is None or last.abandoned:
            return self._entries
        for index in self._places(entries):
            reply = entries[index]
            if isinstance(reply, Reply) and (rest := _after(self._said, reply.text)) is not None:
                if reply.finish not in ("stop", "paused"):
                    self._due.append(attrs.evolve(last, text="", abandoned=True))
                elif rest:
                    self._due.append(attrs.evolve(last, text=rest))
                return index + 1
        self._due.append(attrs.evolve(last, text="", abandoned=True))
        return self._entries

    def _places(self, entries: Sequence[Entry]) -> Sequence[int]:
        """Where that message may be stored. After a notice, a reply is another attempt's."""
        if not self._was_open:
            return range(min(self._entries, len(entries)))[::-1]
        later = range(self._entries, len(entries))
        return [index for index in later if isinstance(entries[index], Reply | Notice)][:1]

    def _read_stored(self, start: int) -> None:
        record = self._mirror.record
        for run in self._mirror.shown.runs:
            if run.run_id == self._run_id:
                for each in record.entries[max(start, run.entries_before) : run.entries_after]:
                    if isinstance(each, Reply) and each.text and each.finish in ("stop", "paused"):
                        self._due.append(TextDelta(each.text, new_id(), run.revision))


def _after(said: str, text: str) -> str | None:
    """What follows `said` in `text`, if it's there. A reply's parts are joined with white space."""
    words = "".join(said.split())
    if (start := "".join(text.split()).find(words)) < 0:
        return None
    ends = [0, *(index + 1 for index, each in enumerate(text) if not each.isspace())]
    return text[ends[start + len(words)] :].removeprefix(said[len(said.rstrip()) :])
