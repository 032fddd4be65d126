"""Who competes."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Entry:
    name: str
    kind: str
    """One of "ours", "peer" and "control"."""
    factory: str
    """Within benchmarks.contenders."""
    options: dict = field(default_factory=dict)
    packages: tuple[str, ...] = ()
    """Those whose versions the report names."""
    requirement: str | None = None
    """If it can't share our environment, what uv is to install in one of its own."""


def _ours(name, factory, *packages, **options):
    return Entry(name, "ours", factory, options, ("kedi-actors", "trio", *packages))


_PYDANTIC_AI = "pydantic-ai-slim"
_ALONE = "kedi_alone:KediAlone"
_ON_PYDANTIC = "kedi_pydantic:KediOnPydanticAI", _PYDANTIC_AI

_ENTRIES = [
    Entry("trio", "control", "bare_trio:BareTrio", packages=("trio",)),
    Entry("naive", "control", "naive:Naive"),
    _ours("runtime", _ALONE),
    _ours("runtime-observed", _ALONE, observed=True),
    _ours("direct", *_ON_PYDANTIC, adapter="direct"),
    _ours("direct-observed", *_ON_PYDANTIC, adapter="direct", observed=True),
    _ours("pydantic-asyncio", *_ON_PYDANTIC, adapter="pydantic", library="asyncio"),
    _ours("pydantic-thread", *_ON_PYDANTIC, adapter="pydantic", bridge="thread"),
    _ours(
        "pydantic-trio-asyncio",
        *_ON_PYDANTIC,
        "trio-asyncio",
        adapter="pydantic",
        bridge="trio-asyncio",
    ),
    Entry("pydantic-ai", "peer", "bare_pydantic_ai:BarePydanticAI", packages=(_PYDANTIC_AI,)),
]
ROSTER = {entry.name: entry for entry in _ENTRIES}
