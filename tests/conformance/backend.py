"""A backend: one way to run an adapter. It runs the tests that its capabilities allow."""

import sys
from contextlib import contextmanager

import attrs

from tests.model_server import Call

CHAT = "openai-chat:gpt-4o-mini"
RESPONSES = "openai:gpt-5.6-luna"
MESSAGES = "anthropic:claude-sonnet-4-6"

# Where trio-asyncio can't run, its backends still cover their protocols.
TRIO_ASYNCIO = "trio-asyncio" if sys.version_info < (3, 14) else "thread"


@attrs.frozen
class Backend:
    """Where an SDK differs from these defaults, subclass this."""

    id: str
    adapter: type
    model: str
    bridge: str = "auto"
    takes_pdfs = True

    @property
    def wire(self):
        """The protocol of its requests."""
        return {CHAT: "chat", RESPONSES: "responses", MESSAGES: "messages"}.get(self.model)

    @contextmanager
    def open(self, server, folder):
        """Build the adapter, with whatever it needs. `server.env` is already in the environment."""
        yield self.adapter(self.model)

    def call(self, tool, /, **arguments):
        """The step in which the model calls a host tool."""
        return Call(tool, **arguments)

    def result(self, value, summary="Done."):
        """The step in which the model gives a structured result."""
        return Call("submit_result", task_summary=summary, final_result=value)

    def tools(self, request):
        """The schemas of the tools that a request offers, by their names on the host."""
        return request.tools
