"""When to try a model request again. Adapters do it themselves, so that every try is counted."""

import random

TRIES = 4
FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 60


def may_pass(status: int) -> bool:
    return status in (408, 429) or status >= 500


def pause(failures: int, retry_after: float | None) -> float | None:
    """The seconds to wait before the next try, or None to give up."""
    if failures >= TRIES:
        return None
    if retry_after is not None:
        return max(retry_after, 0) if retry_after <= LONGEST_PAUSE_SECONDS else None
    return FIRST_PAUSE_SECONDS * 2.0 ** (failures - 1) * random.uniform(0.75, 1)
