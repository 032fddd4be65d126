"""The targets, and whether one run's figures meet them."""

from dataclasses import dataclass

from benchmarks.catalog import CATALOG, STEPS
from benchmarks.roster import ROSTER

BEST_PEER = "best peer"
_AGAINST_PEERS = {"interrupt": 0.33, "delegation": 0.2, "cancel": 1, "memory": 0.33}
_DEFAULT_OVER_HTTP = ("direct-steps", "direct-asyncio-steps")
_CLAUDE_RESTARTED = 412
"""The milliseconds that a redirect takes on 2 cores if it starts a new Claude Code."""


@dataclass(frozen=True)
class Target:
    measure: str
    contender: str
    limit: float
    """The most that its figure may be, as a multiple of the baseline's if there is one."""
    baseline: str | None = None
    baseline_measure: str | None = None
    statistic: str = "p50"


TARGETS = [
    *(
        Target(measure.name, name, 0.4, BEST_PEER, statistic=statistic)
        for name in _DEFAULT_OVER_HTTP
        for measure in STEPS
        for statistic in ("start", "end")
    ),
    *(Target("agents-1000", name, 1.2, name, "agents-100") for name in _DEFAULT_OVER_HTTP),
    *(
        Target(measure, name, limit, BEST_PEER)
        for name in ("direct", "direct-trio")
        for measure, limit in _AGAINST_PEERS.items()
    ),
    *(Target("cancel", name, 1, BEST_PEER, statistic="p99") for name in ("direct", "direct-trio")),
    Target("interrupt", "pydantic-asyncio", 1.3, "pydantic-ai"),
    Target("interrupt", "pydantic-thread", 1.3, "pydantic-ai"),
    Target("interrupt", "pydantic-trio-asyncio", 1.3, "pydantic-ai"),
    Target("http", "claude-http", 0.33 * _CLAUDE_RESTARTED),
    Target("interrupt", "runtime", 3, "trio"),
    Target("result", "runtime", 4, "trio"),
    Target("cancel", "runtime", 5, "trio"),
    Target("memory", "runtime", 16),
    *(
        Target(measure, f"{name}-observed", 1.15, name)
        for name in ("runtime", "direct")
        for measure in ("interrupt", "delegation", "result")
    ),
    Target("scale-time-10k", "runtime", 1.5, "runtime", "scale-time-1k"),
    Target("scale-memory-10k", "runtime", 1.5, "runtime", "scale-memory-1k"),
]


def judge(figures):
    """A row for each target whose contender ran. Without both its figures it's "not measured"."""
    return [
        _judge(target, figures)
        for target in TARGETS
        if target.contender in figures.get(target.measure, {})
    ]


def _judge(target, figures):
    others = figures.get(target.baseline_measure or target.measure, {})
    key = target.statistic
    values = {name: figure[key] for name, figure in others.items() if key in figure}
    baseline, caveat = target.baseline, ""
    if baseline == BEST_PEER:
        peers = [name for name in CATALOG[target.measure].contenders if ROSTER[name].kind == "peer"]
        baseline = min(filter(values.get, peers), key=values.get, default=BEST_PEER)
        if absent := [name for name in peers if name not in others or "failed" in others[name]]:
            caveat = f", without {len(absent)} of {len(peers)} peers"
    ours = figures[target.measure][target.contender].get(key)
    divisor = values.get(baseline) if baseline else 1
    value = ours / divisor if ours and divisor else None
    verdict = "not measured"
    if value is not None:
        verdict = ("met" if value <= target.limit else "MISSED") + caveat
    return {
        "measure": target.measure,
        "statistic": key,
        "contender": target.contender,
        "against": target.baseline_measure or baseline,
        "value": value,
        "limit": target.limit,
        "verdict": verdict,
    }
