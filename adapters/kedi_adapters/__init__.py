"""Adapters between kedi-actors and agent SDKs. Each loads its SDK when it's first run."""

from kedi_actors.adapter import LazyAdapter
from kedi_adapters.a2a import A2AAdapter
from kedi_adapters.acp import ACPAdapter
from kedi_adapters.claude import ClaudeAdapter
from kedi_adapters.codex import CodexAdapter
from kedi_adapters.dspy import DSPyAdapter
from kedi_adapters.langchain import LangChainAdapter
from kedi_adapters.pydantic import DirectAdapter, PydanticAdapter
from kedi_adapters.ray import RayAdapter

__all__ = [
    "A2AAdapter",
    "ACPAdapter",
    "ClaudeAdapter",
    "CodexAdapter",
    "DSPyAdapter",
    "DirectAdapter",
    "LangChainAdapter",
    "LazyAdapter",
    "PydanticAdapter",
    "RayAdapter",
]
