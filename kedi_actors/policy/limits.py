"""The limits that users set, and the hard caps above them."""

import math
import sys
import warnings
from collections.abc import Iterable

import attrs

from kedi_actors.errors import ProfileError

MAX_STARTS = 100
MAX_REQUESTS = 50
MAX_TOOL_CALLS = 100
MAX_TOKENS = 1_000_000

HARD_CAPS = {
    "request_limit": MAX_REQUESTS,
    "tool_calls_limit": MAX_TOOL_CALLS,
    "input_tokens_limit": MAX_TOKENS,
    "output_tokens_limit": MAX_TOKENS,
    "total_tokens_limit": MAX_TOKENS,
}


class Implied(int):
    """A limit that nobody asked for, so an adapter that can't enforce it may still run."""


def count(name: str, value: int | None, cap: float = math.inf) -> int | None:
    """Check an optional whole-number limit, and clamp it to its hard cap."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise ProfileError(f"{name} must be a whole number of at least 1, not {value!r}.")
    if value > cap:
        warnings.warn(f"{name}={value} is above the hard cap; using {cap}.", stacklevel=4)
        return int(cap)
    return value


def _is_positive(value: object) -> bool:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return 0 < value <= sys.float_info.max or value == math.inf


def seconds(name: str, value: float | None) -> float | None:
    """Check an optional duration."""
    if value is None:
        return None
    if not _is_positive(value):
        raise ProfileError(f"{name} must be a number of seconds above 0, not {value!r}.")
    return value


@attrs.frozen
class SubagentUsageLimits:
    """What one child may use itself, across all its revisions.

    None means the hard cap for requests and tool calls, and no limit for tokens.
    """

    request_limit: int | None = 8
    tool_calls_limit: int | None = Implied(16)
    input_tokens_limit: int | None = None
    output_tokens_limit: int | None = None
    total_tokens_limit: int | None = None

    def __attrs_post_init__(self) -> None:
        for name, cap in HARD_CAPS.items():
            unset = None if "tokens" in name else Implied(cap)
            object.__setattr__(self, name, count(name, getattr(self, name), cap) or unset)


@attrs.frozen
class RunBudget:
    """What one invocation may use in all, its descendants included. None means no limit."""

    request_limit: int | None = None
    tool_calls_limit: int | None = None
    total_tokens_limit: int | None = None
    cost_usd: float | None = None

    def __attrs_post_init__(self) -> None:
        *counts, (_, cost) = attrs.asdict(self).items()
        for name, value in counts:
            count(name, value)
        if cost is not None and not _is_positive(cost):
            raise ProfileError(f"cost_usd must be a number of dollars above 0, not {cost!r}.")


def caps_tokens(limits: SubagentUsageLimits | None, budgets: Iterable[RunBudget]) -> bool:
    own = limits and (
        limits.input_tokens_limit or limits.output_tokens_limit or limits.total_tokens_limit
    )
    return bool(own) or any(budget.total_tokens_limit for budget in budgets)


ROOT_LIMITS = SubagentUsageLimits(request_limit=None, tool_calls_limit=None)
