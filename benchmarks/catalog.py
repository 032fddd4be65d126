"""What is measured, on whom, and how often."""

from dataclasses import dataclass, field

from benchmarks.roster import ROSTER


@dataclass(frozen=True)
class Measure:
    name: str
    title: str
    function: str
    """Within benchmarks.measures. Each call gives one sample."""
    contenders: tuple[str, ...]
    unit: str | None = "ms"
    """None if its sample is a record of counts, which is taken once and needs no quiet machine."""
    samples: int = 1
    """In each round."""
    more_samples: dict = field(default_factory=dict)
    """What replaces `samples`, for one contender or another."""
    rounds: int = 20
    arguments: dict = field(default_factory=dict)
    quick: dict = field(default_factory=dict)
    """The arguments that --quick and the warm-up replace."""
    fixed: dict = field(default_factory=dict)
    """The arguments that every kind of run replaces, for one contender or another."""

    def arguments_for(self, contender, small=False):
        sized = self.quick if small else {}
        return self.arguments | sized | self.fixed.get(contender, {})


_HTTP = tuple(name for name in ROSTER if name.endswith("-http"))
STEPPERS = tuple(name for name in ROSTER if name.endswith("-steps"))
_ALL = tuple(name for name in ROSTER if name not in ("naive", "yours", *_HTTP, *STEPPERS))
_UNOBSERVED = tuple(name for name in _ALL if not name.endswith("-observed"))
_QUICK_TO_CANCEL = ("direct", "direct-trio", "create-agent", "openai-agents")
"""They get enough samples for a p99. The others take too long to start 100 children so often."""
_PROTOCOLS = {"chat": "chat completions", "responses": "Responses", "messages": "Messages"}

STEPS = [
    Measure(
        f"steps-{protocol}{'-streamed' * stream}",
        f"CPU per step over HTTP: {title}{', streamed' * stream}",
        "steps:conversation",
        STEPPERS,
        rounds=7 if (protocol, stream) == ("chat", False) else 3,
        arguments={"protocol": protocol, "stream": stream, "steps": 48},
        quick={"steps": 3},
    )
    for protocol, title in _PROTOCOLS.items()
    for stream in (False, True)
]


def _crowd(agents, samples):
    return Measure(
        f"agents-{agents}",
        f"CPU per step over HTTP, with {agents:,} agents at once",
        "steps:crowd",
        ("httpx-steps", "direct-steps", "direct-asyncio-steps", "create-agent-steps"),
        samples=samples,
        rounds=3,
        arguments={"agents": agents, "steps": 1},
        quick={"agents": 5},
    )


def _scale(name, what, function, unit, rounds):
    return [
        Measure(
            f"scale-{name}-{children // 1000}k",
            f"{what} per task, with {children:,} live",
            function,
            ("trio", "runtime"),
            unit,
            rounds=rounds,
            arguments={"children": children},
            quick={"children": children // 50},
        )
        for children in (1000, 10_000)
    ]


_MEASURES = [
    *STEPS,
    _crowd(100, samples=3),
    _crowd(1000, samples=1),
    Measure("interrupt", "Interrupt to the next request", "speed:interrupt", _ALL, samples=20),
    Measure("delegation", "Parent, child, parent", "speed:delegation", _ALL, samples=10),
    Measure("result", "Start to result", "speed:result", _ALL, samples=20),
    Measure(
        "cancel",
        "Cancel 100 parked children",
        "speed:cancel",
        _UNOBSERVED,
        more_samples=dict.fromkeys(_QUICK_TO_CANCEL, 20),
        rounds=10,
        arguments={"children": 100},
        quick={"children": 5},
    ),
    Measure(
        "memory",
        "Memory per parked child",
        "crowds:memory",
        _UNOBSERVED,
        "KiB",
        rounds=1,
        arguments={"children": 100},
        quick={"children": 5},
    ),
    *_scale("time", "Time", "crowds:lifetime", "ms", 3),
    *_scale("memory", "Memory", "crowds:memory", "KiB", 1),
    Measure("http", "Interrupt over loopback HTTP", "speed:interrupt", _HTTP, samples=5, rounds=6),
    Measure("yours", "Interrupt on your model", "yours:interrupt", ("yours",), rounds=10),
    Measure(
        "fire",
        "Correctness under fire",
        "fire:fire",
        (*_UNOBSERVED, "naive"),
        unit=None,
        arguments={"trials": 300, "seed": 0},
        quick={"trials": 30},
        fixed={"naive": {"trials": 300}},
    ),
    Measure(
        "fire-nested",
        "Correctness under fire, with commands and nested threads",
        "fire:fire",
        (*_UNOBSERVED, "naive"),
        unit=None,
        arguments={"trials": 200, "seed": 0, "nested": True},
        quick={"trials": 10},
    ),
    Measure(
        "soak",
        "Soak",
        "soak:soak",
        ("direct",),
        unit=None,
        arguments={"runs": 100_000},
        quick={"runs": 200},
    ),
]
FIRE = ("fire", "fire-nested")
CATALOG = {measure.name: measure for measure in _MEASURES}
