"""The targets, and whether one run's medians meet them."""

from dataclasses import dataclass

from benchmarks.roster import ROSTER

BEST_PEER = "best peer"
_AGAINST_PEERS = {"interrupt": 1 / 3, "delegation": 1 / 3, "cancel": 1, "memory": 1 / 2}


@dataclass(frozen=True)
class Target:
    measure: str
    contender: str
    limit: float
    """The most that its median may be, as a multiple of the baseline's if there is one."""
    baseline: str | None = None
    baseline_measure: str | None = None


TARGETS = [
    *(
        Target(measure, name, limit, BEST_PEER)
        for name in ("direct", "direct-trio")
        for measure, limit in _AGAINST_PEERS.items()
    ),
    Target("interrupt", "pydantic-asyncio", 1.3, "pydantic-ai"),
    Target("interrupt", "pydantic-thread", 1.3, "pydantic-ai"),
    Target("interrupt", "pydantic-trio-asyncio", 1.7, "pydantic-ai"),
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
    medians = {name: figure["p50"] for name, figure in others.items() if "p50" in figure}
    baseline, caveat = target.baseline, ""
    if baseline == BEST_PEER:
        peers = [name for name, entry in ROSTER.items() if entry.kind == "peer"]
        baseline = min(filter(medians.get, peers), key=medians.get, default=BEST_PEER)
        if absent := [name for name in peers if name not in others or "failed" in others[name]]:
            caveat = f", without {len(absent)} of {len(peers)} peers"
    ours = figures[target.measure][target.contender].get("p50")
    divisor = medians.get(baseline) if baseline else 1
    value = ours / divisor if ours and divisor else None
    verdict = "not measured"
    if value is not None:
        verdict = ("met" if value <= target.limit else "MISSED") + caveat
    return {
        "measure": target.measure,
        "contender": target.contender,
        "against": target.baseline_measure or baseline,
        "value": value,
        "limit": target.limit,
        "verdict": verdict,
    }
