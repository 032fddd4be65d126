"""Who competes."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Entry:
    name: str
    kind: str
    """One of "ours", "peer" and "control"."""
    factory: str
    """Within benchmarks."""
    options: dict = field(default_factory=dict)
    packages: tuple[str, ...] = ()
    """Those whose versions the report names."""
    requirement: str | None = None
    """If it can't share our environment, what uv is to install in one of its own."""


def _ours(name, factory, *packages, **options):
    return Entry(name, "ours", f"contenders.{factory}", options, ("kedi-actors", "trio", *packages))


def _over_http(adapter, model, *packages):
    return _ours(
        f"{adapter}-http", "kedi_http:KediOverHttp", *packages, adapter=adapter, model=model
    )


def _peer(name, factory, *packages, requirement=None):
    return Entry(name, "peer", f"contenders.{factory}", {}, packages, requirement)


def _steps(name, kind, factory, *packages, **options):
    """Over HTTP, a library has another process, so that its SDKs burden no other measure."""
    packages = ("httpx2", "openai", "anthropic", *packages)
    return Entry(f"{name}-steps", kind, f"steps.{factory}", options, packages)


_PYDANTIC_AI = "pydantic-ai-slim"
_RESPONSES = "openai:gpt-5.6-luna"
_LANGCHAIN = "langchain", "langgraph", "langchain-openai", "langchain-anthropic"
_ALONE = "kedi_alone:KediAlone"
_ON_PYDANTIC = "kedi_pydantic:KediOnPydanticAI", _PYDANTIC_AI

_ENTRIES = [
    Entry("trio", "control", "contenders.bare_trio:BareTrio", packages=("trio",)),
    Entry("naive", "control", "contenders.naive:Naive"),
    _ours("runtime", _ALONE),
    _ours("runtime-observed", _ALONE, observed=True),
    _ours("direct", *_ON_PYDANTIC, adapter="direct"),
    _ours("direct-trio", "kedi_pydantic:KediWithNoBridge", _PYDANTIC_AI, adapter="direct"),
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
    _ours("langchain", "kedi_langchain:KediOnLangChain", "langchain", adapter="langchain"),
    _over_http("direct", _RESPONSES, _PYDANTIC_AI, "openai"),
    _over_http("pydantic", _RESPONSES, _PYDANTIC_AI, "openai"),
    _over_http("langchain", _RESPONSES, "langchain", "langchain-openai"),
    _over_http("claude", "anthropic:claude-sonnet-4-6", "claude-agent-sdk"),
    # A model that Codex doesn't know is offered its tools directly, and not through JavaScript.
    _over_http("codex", "openai:benchmark", "openai-codex-cli-bin"),
    _ours("yours", "yours:Yours"),
    _peer("pydantic-ai", "bare_pydantic_ai:BarePydanticAI", _PYDANTIC_AI),
    _peer("subagents-pydantic-ai", "subagents:Subagents", "subagents-pydantic-ai", _PYDANTIC_AI),
    _peer(
        "pydantic-ai-harness",
        "harness:Harness",
        "pydantic-ai-harness",
        _PYDANTIC_AI,
        requirement="pydantic-ai-harness>=0.81,<0.82",
    ),
    _peer("create-agent", "create_agent:CreateAgent", "langchain", "langgraph"),
    _peer(
        "deepagents",
        "deep_agent:DeepAgent",
        "deepagents",
        "langchain",
        "langgraph",
        requirement="deepagents>=0.7.32,<0.8",
    ),
    _peer("openai-agents", "openai_agents:OpenAIAgents", "openai-agents"),
    _steps("httpx", "control", "by_hand:BareHttp"),
    _steps("sdk", "control", "by_hand:Sdk"),
    _steps("direct", "ours", "kedi:Kedi", _PYDANTIC_AI, adapter="direct"),
    _steps("direct-asyncio", "ours", "kedi:Kedi", adapter="direct", library="asyncio"),
    _steps("pydantic", "ours", "kedi:Kedi", _PYDANTIC_AI, adapter="pydantic"),
    _steps("langchain", "ours", "kedi:Kedi", *_LANGCHAIN, adapter="langchain"),
    _steps("create-agent", "peer", "create_agent:CreateAgent", *_LANGCHAIN),
    _steps("openai-agents", "peer", "openai_agents:OpenAIAgents", "openai-agents"),
    _steps("pydantic-ai", "peer", "pydantic_ai:PydanticAI", _PYDANTIC_AI),
]
ROSTER = {entry.name: entry for entry in _ENTRIES}
