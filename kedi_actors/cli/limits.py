"""The limits given on the command line. Each bounds the whole, in place of each run's default."""

from typing import Any

import attrs

from kedi_actors.errors import BudgetExceeded, KediError, SubagentTimeout
from kedi_actors.lang.program import Program
from kedi_actors.policy.limits import (
    MAX_REQUESTS,
    MAX_TOOL_CALLS,
    Implied,
    RootLimits,
    RunBudget,
    SubagentUsageLimits,
)

OPTIONS = {
    "request_limit": "--max-requests",
    "tool_calls_limit": "--max-requests",
    "cost_usd": "--max-cost",
}


@attrs.frozen
class Limits:
    requests: int | None = None
    cost_usd: float | None = None
    seconds: float | None = None

    @property
    def budget(self) -> RunBudget | None:
        given = self.requests or self.cost_usd
        return RunBudget(request_limit=self.requests, cost_usd=self.cost_usd) if given else None

    def runtime_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"run_budget": self.budget}
        if self.requests:
            options["subagent_usage_limits"] = SubagentUsageLimits(
                request_limit=min(self.requests, MAX_REQUESTS), tool_calls_limit=None
            )
        if self.seconds:
            options["subagent_timeout"] = self.seconds
        return options

    def apply_to_roots(self, program: Program) -> None:
        """A runtime has no option for these, and a file can't set them on its profiles."""
        for profile in program._profiles.values():
            if self.requests:
                calls = Implied(max(2 * self.requests, MAX_TOOL_CALLS))
                limits = RootLimits(request_limit=self.requests, tool_calls_limit=calls)
                profile.as_root = attrs.evolve(profile.as_root, limits=limits)
            if self.seconds:
                profile.as_root = attrs.evolve(profile.as_root, timeout=self.seconds)


def explained(error: KediError) -> str:
    """With its notes and the option for its limit, since the runtime's own advice is for Python."""
    lines = [str(error), *getattr(error, "__notes__", ())]
    option = "--timeout" if isinstance(error, SubagentTimeout) else None
    if isinstance(error, BudgetExceeded) and error.limit:
        option = OPTIONS.get(error.limit)
    if option:
        lines.insert(1, f"This command's option for that is {option}.")
    return "\n".join(lines)
