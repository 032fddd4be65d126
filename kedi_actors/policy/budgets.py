"""Accounts: what each run has used, charged up the chain of its ancestors.

Counts are reserved before the work that they pay for, in one step with the check, so children
that run side by side can't overshoot. Tokens are only known afterwards, so they are checked on
both sides of a request.
"""

import math
from collections.abc import Iterator

import attrs

from kedi_actors.errors import BudgetExceeded
from kedi_actors.policy.limits import (
    HARD_CAPS,
    MAX_STARTS,
    Implied,
    RootLimits,
    RunBudget,
    SubagentUsageLimits,
    caps_tokens,
)
from kedi_actors.usage import Usage


def estimate_tokens(characters: int) -> int:
    """About four characters make a token, in English prose and in code."""
    return math.ceil(characters / 4)


def _over(limit: float | None, wanted: float) -> bool:
    return limit is not None and wanted > limit


@attrs.define
class _Tally:
    requests: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0
    unpriced: bool = False

    def usage(self) -> Usage:
        cost = None if self.unpriced else self.cost_usd
        return Usage(self.requests, self.tool_calls, self.input_tokens, self.output_tokens, cost)

    def add(self, usage: Usage) -> None:
        self.requests += usage.requests
        self.tool_calls += usage.tool_calls
        self.input_tokens += usage.input_tokens
        self.output_tokens += usage.output_tokens
        self.cost_usd += usage.cost_usd or 0
        self.unpriced |= usage.cost_usd is None


@attrs.define(eq=False)
class Account:
    """`limits` bind the run itself; `max_starts` and `budget` bind it with its descendants."""

    run_id: str
    profile: str
    parent: "Account | None"
    max_starts: float | None
    limits: SubagentUsageLimits | None
    budget: RunBudget | None
    _starts: int = 0
    _last: tuple[int, int, float] = (0, 0, 0)
    """The input tokens, output tokens and cost of its last response."""
    _last_calls: int = 0
    _usual_calls: int = 1
    """The smaller of its last two batches of calls."""
    _own: _Tally = attrs.Factory(_Tally)
    _subtree: _Tally = attrs.Factory(_Tally)
    _tallies: tuple[_Tally, ...] = attrs.field(init=False)
    """All that it's charged to: its own, its subtree's and every ancestor's subtree's."""
    _budgets: tuple[tuple[RunBudget, _Tally], ...] = attrs.field(init=False)
    """Every budget that it's under, with what that budget has been charged."""

    def __attrs_post_init__(self) -> None:
        above = self.parent
        self._tallies = (self._own, self._subtree, *(above._tallies[1:] if above else ()))
        self._budgets = above._budgets if above else ()
        if self.budget:
            self._budgets += ((self.budget, self._subtree),)

    @property
    def usage(self) -> Usage:
        return self._subtree.usage()

    @property
    def has_cost_cap(self) -> bool:
        return any(budget.cost_usd for budget, _ in self._budgets)

    @property
    def has_been_used(self) -> bool:
        return self._subtree.requests > 0

    @property
    def has_tokens(self) -> bool:
        return self._own.input_tokens > 0

    def spent(self) -> tuple[Usage, Usage, int]:
        """By the run itself, and with its descendants, and how many of those it has started."""
        return self._own.usage(), self.usage, self._starts

    def carry_over(self, own: Usage, subtree: Usage, starts: int, *, is_top: bool) -> None:
        """Charge what an earlier process `spent`. Any ancestor that it had there has done so."""
        self._own.add(own)
        self._starts += starts
        for tally in self._tallies[1:] if is_top else [self._subtree]:
            tally.add(subtree)

    def budgets(self) -> list[RunBudget]:
        """All that bind this run's descendants."""
        return [budget for budget, _ in self._budgets]

    def reserve_start(self, child: str) -> None:
        for account in self._chain():
            limit = account.max_starts or MAX_STARTS
            if account._starts >= limit:
                remedy = "Raise its max_agents, or" if limit < MAX_STARTS else "At that hard cap,"
                raise BudgetExceeded(
                    f"Can't start {child!r}: {account.profile!r} has used all {limit} of its "
                    f"descendant starts. {remedy} make do with the runs already started.",
                    self.run_id,
                )
        for account in self._chain():
            account._starts += 1

    def check_request(self, count: int = 1) -> None:
        """Raise unless that many more requests could be reserved."""
        if self.limits:
            self._check("request_limit", self.limits, self._own.requests + count)
        for budget, used in self._budgets:
            self._check("request_limit", budget, used.requests + count)
        self._check_tokens(needed=1)

    def is_at_last_request(self) -> bool:
        """Whether a limit would refuse its usual calls after the next request, or another one.

        Tokens are known only afterwards, so the next two are taken to cost what the last one did.
        """
        own, last, limits = self._own, self._last, self.limits
        spent: list[tuple[SubagentUsageLimits | RunBudget, _Tally]] = [*self._budgets]
        for bound, used in [(limits, own), *spent] if limits else spent:
            total = used.input_tokens + used.output_tokens + 2 * (last[0] + last[1])
            if (
                _over(bound.request_limit, used.requests + 2)
                or _over(bound.tool_calls_limit, used.tool_calls + self._usual_calls)
                or _over(bound.total_tokens_limit, total)
                or (
                    isinstance(bound, RunBudget)
                    and _over(bound.cost_usd, used.cost_usd + 2 * last[2])
                )
            ):
                return True
        return limits is not None and (
            _over(limits.input_tokens_limit, own.input_tokens + 2 * last[0])
            or _over(limits.output_tokens_limit, own.output_tokens + 2 * last[1])
        )

    def reserve_request(self, priced: bool) -> None:
        self.check_request()
        for tally in self._tallies:
            tally.requests += 1
            tally.unpriced |= not priced

    def check_tool_calls(self, calls: int) -> None:
        if self.limits:
            self._check("tool_calls_limit", self.limits, self._own.tool_calls + calls)
        for budget, used in self._budgets:
            self._check("tool_calls_limit", budget, used.tool_calls + calls)

    def reserve_tool_calls(self, calls: int) -> None:
        """Reserve a whole batch or none of it, so that no call starts only to be cut off."""
        self.check_tool_calls(calls)
        for tally in self._tallies:
            tally.tool_calls += calls
        self._usual_calls, self._last_calls = max(min(calls, self._last_calls), 1), calls

    def record_tokens(self, input_tokens: int, output_tokens: int, cost_usd: float) -> None:
        """Charge a response, then raise if it went over a limit."""
        self._last = input_tokens, output_tokens, cost_usd
        self._add(input_tokens, output_tokens, cost_usd)
        self._check_tokens(needed=0)

    def record_cut_off(self, input_tokens: int, cost_usd: float) -> None:
        """Charge an estimate. The run is already stopping, so a limit refuses the next request."""
        self._add(input_tokens, 0, cost_usd)

    def _add(self, input_tokens: int, output_tokens: int, cost_usd: float) -> None:
        for tally in self._tallies:
            tally.input_tokens += input_tokens
            tally.output_tokens += output_tokens
            tally.cost_usd += cost_usd

    def record_unreported(self) -> None:
        """A response came with no usage, so its cost is unknown and no cap on it can be kept."""
        for tally in self._tallies:
            tally.unpriced = True
        if self.has_cost_cap or caps_tokens(self.limits, self.budgets()):
            raise BudgetExceeded(
                f"{self.profile!r} ({self.run_id}) can't keep to its cap on tokens or cost, "
                "because its provider reported no usage. Cap requests instead.",
                self.run_id,
            )

    def _check_tokens(self, needed: int) -> None:
        read, written = self._own.input_tokens, self._own.output_tokens
        if (limits := self.limits) and (read or written):
            self._check("input_tokens_limit", limits, read + needed)
            self._check("output_tokens_limit", limits, written + needed)
            self._check("total_tokens_limit", limits, read + written + needed)
        for budget, used in self._budgets:
            tokens, spent = used.input_tokens + used.output_tokens, used.cost_usd
            self._check("total_tokens_limit", budget, tokens + needed)
            self._check("cost_usd", budget, math.nextafter(spent, spent + needed))

    def _check(self, name: str, limits: SubagentUsageLimits | RunBudget, wanted: float) -> None:
        limit = getattr(limits, name)
        if limit is None or wanted <= limit:
            return
        kind = RunBudget if isinstance(limits, RunBudget) else SubagentUsageLimits
        if kind is RunBudget:
            remedy = "Many runs share that. Raise the runtime's run_budget or the scope's budget"
        elif isinstance(limits, RootLimits) and ("tokens" not in name or limit < HARD_CAPS[name]):
            remedy = "Raise it in the profile's limits"
        elif limit < HARD_CAPS[name]:
            remedy = "Raise it in the profile's limits or the runtime's subagent_usage_limits"
            if isinstance(limit, Implied):  # Some adapters take no number.
                remedy += " (None gives the most)"
        else:
            remedy = "That is the hard cap. Split the work among subagents"
        raise BudgetExceeded(
            f"{self.profile!r} ({self.run_id}) needs more than "
            f"{kind.__name__}({name}={limit}) allows. {remedy}, or give it less to do.",
            self.run_id,
            name,
        )

    def _chain(self) -> Iterator["Account"]:
        account: Account | None = self
        while account:
            yield account
            account = account.parent
