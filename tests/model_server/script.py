"""The steps that answer one system prompt, and the requests that they have had."""

from collections import deque
from itertools import pairwise

from .arrivals import Arrivals
from .steps import Status


class Script:
    def __init__(self, key, steps, window=None, refuses_forcing=False, like_mistral=False):
        self.key = key
        self.window = window
        self.refuses_forcing = refuses_forcing
        self.like_mistral = like_mistral
        self._steps = deque(steps)
        self._arrivals = Arrivals()

    @property
    def requests(self):
        """Its requests in arrival order, including any that were refused."""
        return self._arrivals.values

    async def received(self, n):
        """Wait until it has had n requests, and return the nth. Works on Trio and asyncio."""
        return await self._arrivals.nth(n)

    def record(self, request):
        self._arrivals.append(request)

    def next_step(self, protocol, request):
        if self.refuses_forcing and request.forces_a_call:
            return Status(400, message="This tool_choice is not supported for this model.")
        if self.like_mistral and ("result", "user") in pairwise(i.kind for i in request.items):
            return Status(400, message="Unexpected role 'user' after role 'tool'")
        if self.window is not None and (tokens := request.size // 4) > self.window:
            message = protocol.TOO_LONG.format(self.window, tokens)
            return Status(400, message=message, error_code="context_length_exceeded")
        if not self._steps:
            raise LookupError(
                f"The script {self.key!r} has no step for request {len(self.requests)}. "
                "Add one, or end it with a callable."
            )
        if len(self._steps) == 1 and callable(self._steps[0]):
            return self._steps[0]
        return self._steps.popleft()
