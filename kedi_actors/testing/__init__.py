"""Script a model, to test your own profiles, tools and adapters with no key and no network."""

from kedi_actors.testing.conformance import check_adapter
from kedi_actors.testing.model import (
    Message,
    Request,
    ScriptedAdapter,
    ScriptedModel,
    call,
    result,
    tokens,
)

__all__ = [
    "Message",
    "Request",
    "ScriptedAdapter",
    "ScriptedModel",
    "call",
    "check_adapter",
    "result",
    "tokens",
]
