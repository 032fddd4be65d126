"""A stretch of one source line, and the error that points at it."""

import re
from pathlib import Path

import attrs

from kedi_actors.errors import ProgramError
from kedi_actors.text import harmless, shorten

TAB_WIDTH = 4
_CONTEXT = 120


@attrs.frozen
class Span:
    file: str
    number: int
    line: str
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.line[self.start : self.end]

    @property
    def indent(self) -> int:
        return len(self.line[: self.start].expandtabs(TAB_WIDTH))

    @property
    def place(self) -> str:
        return f"{self.file}:{self.number}:{self.start + 1}"

    @property
    def folder(self) -> Path:
        """Where the file is. For text that came from no file, that is the current directory."""
        return Path(self.file).absolute().parent

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Match at the start. Positions in the result count from the start of the line."""
        return pattern.match(self.line, self.start, self.end)

    def cut(self, start: int, end: int | None = None) -> "Span":
        """The part between two positions in the line, without the spaces around it."""
        text = self.line[start : self.end if end is None else end]
        start += len(text) - len(text.lstrip())
        return Span(self.file, self.number, self.line, start, start + len(text.strip()))

    def refusal(self, error: Exception) -> ProgramError:
        """Place one of the runtime's errors here. Those state the problem, then any remedy."""
        problem, _, remedy = str(error).partition(". ")
        return self.error(f"{problem.removesuffix('.')}.", remedy or "Change this line.")

    def error(self, problem: str, suggestion: str) -> ProgramError:
        """An error with a caret here."""
        from rich.cells import cell_len

        before, after = self.line[: self.start], self.line[self.start :].rstrip()
        before = before if len(before) <= _CONTEXT else f"…{before[-_CONTEXT:]}"
        after = after if len(after) <= _CONTEXT else f"{after[:_CONTEXT]}…"
        before = harmless(before).expandtabs(TAB_WIDTH)
        lines = [
            f"{self.place}: {shorten(problem, 1000)}",
            f"  {self.number} | {before}{after}",
            f"  {' ' * len(str(self.number))} | {' ' * cell_len(before)}^",
            shorten(suggestion, 1000),
        ]
        return ProgramError(harmless("\n".join(lines).rstrip()))
