"""Adapters between kedi-actors and agent SDKs. Each loads its SDK when it's first run."""

from kedi_adapters.pydantic import DirectAdapter, PydanticAdapter

__all__ = ["DirectAdapter", "PydanticAdapter"]
