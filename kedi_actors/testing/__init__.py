"""Script a model, to test your own profiles and tools with no key and no network."""

from kedi_actors.models.local import Message, Request
from kedi_actors.testing.adapter import ScriptedAdapter
from kedi_actors.testing.model import ScriptedModel, call, result, tokens

__all__ = ["Message", "Request", "ScriptedAdapter", "ScriptedModel", "call", "result", "tokens"]
