"""Usage, as results, statistics and events report it."""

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
