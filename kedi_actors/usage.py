"""Usage, as results, statistics and events report it."""

from collections.abc import Iterable
from typing import Any

import attrs


@attrs.frozen
class Usage:
    """What a run and its descendants used."""

    requests: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0
    """At list prices. None if any of it was on a model with no known price."""

    def since(self, earlier: "Usage") -> "Usage":
        cost = None if self.cost_usd is None else self.cost_usd - (earlier.cost_usd or 0)
        return Usage(
            self.requests - earlier.requests,
            self.tool_calls - earlier.tool_calls,
            self.input_tokens - earlier.input_tokens,
            self.output_tokens - earlier.output_tokens,
            cost,
        )


def total(parts: Iterable[Usage]) -> Usage:
    columns = zip(*map(attrs.astuple, parts), strict=True)
    totals: list[Any] = [None if None in column else sum(column) for column in columns]
    return Usage(*totals)
