"""What a request carries in place of Codex's own history: its preamble, and then the transcript.

The thread can't be edited, and it isn't true. After an interrupt it says "aborted by user" of each
open call, even one whose result came in time, and it forgets the calls that a script had made.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import attrs

from kedi_actors.adapter import Message
from kedi_adapters.codex import wire
from kedi_adapters.provider import Json


@attrs.define
class History:
    interim: dict[str, str] = attrs.Factory(dict)
    """What Codex said of commands that it let run on, which have no result until they end."""
    _preamble: list[Json] | None = None

    @contextmanager
    def awaiting(self, call_id: str) -> Iterator[None]:
        """A script that runs on may have a call open as a request leaves. It wasn't cut off."""
        self.interim[call_id] = ""
        try:
            yield
        finally:
            self.interim.pop(call_id, None)

    def items(self, own: list[Json], messages: Sequence[Message]) -> list[Json]:
        if self._preamble is None:
            self._preamble = list(filter(_is_preamble, own))
        return [*self._preamble, *wire.items(messages, self.interim)]


def _is_preamble(item: Json) -> bool:
    if item.get("role") == "user":
        return wire.words(item["content"]).startswith("<environment_context>")
    return item.get("role") in ("developer", "system")
