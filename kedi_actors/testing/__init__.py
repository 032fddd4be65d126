"""Script a model, to test your own profiles and tools with no key and no network."""

from kedi_actors.testing.model import (
    Message,
    Request,
    ScriptedAdapter,
    ScriptedModel,
    call,
    result,
    tokens,
)

__all__ = ["Message", "Request", "ScriptedAdapter", "ScriptedModel", "call", "result", "tokens"]
