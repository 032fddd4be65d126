"""A reply's text on its way to a stream, so that the pieces add up to `Reply.text`."""

from collections.abc import Callable

import attrs


@attrs.define
class Pieces:
    _on_text: Callable[[str], None] | None
    _gap: str = ""
    _has_begun: bool = False

    def add(self, piece: str) -> None:
        if piece and self._on_text:
            self._on_text(self._gap + piece)
            self._gap, self._has_begun = "", True

    def end_message(self) -> None:
        self._gap = "\n\n" if self._has_begun else ""
