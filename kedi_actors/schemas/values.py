"""Tell plain JSON from the rest of Python."""

import math
from collections.abc import Iterator

from kedi_actors.schemas.verdicts import Problem

MAX_DEPTH = 64
MAX_VALUES = 100_000
"""The limits of what a model writes."""

_BIGGEST = 10**308  # Validators mix integers with floats, which end here.


def flaws(value: object, *, max_depth: int, max_values: int) -> Iterator[Problem]:
    """Yield what keeps `value` from being JSON of this size. Cycles count as too deep."""
    pending: list[tuple[tuple[str | int, ...], object]] = [((), value)]
    for _ in range(max_values):
        path, item = pending.pop()
        match item:
            case dict() | list() | tuple() if len(path) >= max_depth:
                yield path, f"is nested more than {max_depth} levels deep"
                return
            case dict() if not all(map(_is_text, item)):
                yield path, "has a key that isn't a Unicode string"
            case dict():
                pending.extend(((*path, key), inner) for key, inner in item.items())
            case list() | tuple():
                pending.extend(((*path, index), inner) for index, inner in enumerate(item))
            case str() if not _is_text(item):
                yield path, "holds half of a surrogate pair"
            case int() if abs(item) > _BIGGEST:
                yield path, "is too large a number"
            case float() if not math.isfinite(item):
                yield path, "must be a finite number, not NaN or Infinity"
            case str() | int() | float() | None:
                pass
            case _:
                yield path, f"is a {type(item).__name__}, which isn't JSON"
        if not pending:
            return
    yield (), f"holds more than {max_values:,} values"


def _is_text(value: object) -> bool:
    return isinstance(value, str) and value.encode(errors="ignore").decode() == value
