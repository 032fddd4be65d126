"""A scripted model provider on the loopback interface.

It speaks OpenAI chat completions, OpenAI Responses and Anthropic Messages, plain or streamed, and
refuses a broken history as a real provider would. It runs on threads, so it needs no event loop.

    with ModelServer() as server:
        script = server.script("You research", Call("search", query="trio"), "Found it.")
        ...  # Run a client with `server.env`.
        assert (await script.received(2)).results[0].name == "search"
"""

from .hold import Hold
from .request import Item, Request
from .script import Script
from .server import ModelServer
from .steps import Call, Reply, Status, Text

__all__ = ["Call", "Hold", "Item", "ModelServer", "Reply", "Request", "Script", "Status", "Text"]
