"""The two ways that an answer is turned down."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Self, TypeAlias

from kedi_actors.errors import describe

Problem: TypeAlias = tuple[Sequence[str | int], str]
"""A path into a value, and what is wrong there."""

SHOWN = 7


class Mismatch(Exception):
    """The answer doesn't fit. The text tells the model what to repair."""

    @classmethod
    def of(cls, problems: Iterable[Problem], root: str = "final_result") -> Self:
        """List the first few problems in at most 2 KiB."""
        lines = [explain(root, problem) for problem in islice(problems, SHOWN + 1)]
        if len(lines) > SHOWN:
            lines[SHOWN] = "...and more."
        return cls("\n".join(lines))


class Runaway(Exception):
    """Validation reached no verdict, so there is nothing to ask the model to repair."""


def explain(root: str, problem: Problem) -> str:
    path, reason = problem
    where = root + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return f"{_clip(where.removeprefix('.') or 'answer', 80)}: {_clip(reason, 200)}"


def _clip(text: str, size: int) -> str:
    # Cut from the middle: a reason starts with the value and ends with the rule that it broke.
    data = text.encode(errors="replace")
    if len(data) > size:
        data = data[: size // 2 - 3] + b"..." + data[-size // 2 :]
    return data.decode(errors="ignore")


def gist(error: Exception) -> str:
    """The first sentence. Pydantic goes on to recommend settings that users can't reach."""
    return describe(error).splitlines()[0].partition(". ")[0].rstrip(".")
