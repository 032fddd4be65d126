"""Usage, as results, statistics and events report it."""

import attrs


@attrs.frozen
class Usage:
    """What a run and its descendants used."""

    requests: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
