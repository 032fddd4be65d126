"""The limits that users set, and the hard caps above them."""

import math
import sys
import warnings
from collections.abc import Iterable
from typing import Any

import attrs

from kedi_actors.errors import ProfileError

MAX_STARTS = 100
MAX_REQUESTS = 50
MAX_TOOL_CALLS = 100
MAX_TOKENS = 1_000_000
MAX_MESSAGES = 32
MAX_MAILBOX_BYTES = 128 * 1024
MAX_MESSAGE_BYTES = 32 * 1024
MAX_MAILBOX_ATTACHMENT_BYTES = 64 * 1024 * 1024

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


_UNSET: Any = object()
_DEFAULTS = {"request_limit": Implied(8), "tool_calls_limit": Implied(16)}
_CALL_CAPS = {name: Implied(HARD_CAPS[name]) for name in _DEFAULTS}


@attrs.frozen
class SubagentUsageLimits:
    """What one run may use itself, across all its revisions.

    A field that is left out is inherited, and reads as a child's default: 8 requests, 16 tool
    calls and no limit on tokens. None means 50 requests, 100 tool calls or no limit on tokens.
    """

    request_limit: int | None = _UNSET
    tool_calls_limit: int | None = _UNSET
    input_tokens_limit: int | None = _UNSET
    output_tokens_limit: int | None = _UNSET
    total_tokens_limit: int | None = _UNSET
    _given: frozenset[str] = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        given = frozenset(name for name in HARD_CAPS if getattr(self, name) is not _UNSET)
        object.__setattr__(self, "_given", given)
        for name in HARD_CAPS:
            value: int | None = _DEFAULTS.get(name)
            if name in given:
                # Requests and calls are capped only once it's known that a child gets them.
                cap = math.inf if name in _CALL_CAPS else MAX_TOKENS
                value = count(name, getattr(self, name), cap) or _CALL_CAPS.get(name)
            object.__setattr__(self, name, value)


class RootLimits(SubagentUsageLimits):
    """A root's limits, which have no hard cap on requests or tool calls."""

    __slots__ = ()


def root_limits(profile: SubagentUsageLimits | None) -> RootLimits:
    """The fields that a profile sets, over a root's defaults."""
    return RootLimits(**_CALL_CAPS | _given(profile))


def child_limits(
    runtime: SubagentUsageLimits | None, profile: SubagentUsageLimits | None
) -> SubagentUsageLimits:
    """The fields that a profile sets, over the runtime's, over the defaults, within the caps."""
    given = _given(runtime) | _given(profile)
    return SubagentUsageLimits(**given | _lowered(given))


def warn_of_child_caps(limits: SubagentUsageLimits | None, stacklevel: int) -> None:
    """Warn of each of these limits that `child_limits` lowers."""
    for name, cap in _lowered(_given(limits)).items():
        warnings.warn(
            f"{name}={getattr(limits, name)} is above the hard cap for a child; using {cap}.",
            stacklevel=stacklevel + 1,
        )


def _given(limits: SubagentUsageLimits | None) -> dict[str, Any]:
    return {name: getattr(limits, name) for name in limits._given} if limits else {}


def _lowered(given: dict[str, Any]) -> dict[str, int]:
    return {name: int(cap) for name, cap in _CALL_CAPS.items() if given.get(name, 0) > cap}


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
