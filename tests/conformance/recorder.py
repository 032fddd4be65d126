"""A record of the events of some runs."""

import itertools
from contextlib import contextmanager

from kedi_actors.observe import events
from tests.model_server.arrivals import Arrivals


class Recorder:
    """Listens where events are emitted, so a test can tell what has not happened yet."""

    tools = True

    def __init__(self):
        self._events = Arrivals()

    @contextmanager
    def listening(self):
        token = events.listeners.set((*events.listeners.get(), self))
        try:
            yield
        finally:
            events.listeners.reset(token)

    def offer(self, offered):
        for event in offered:
            self._events.append(event)

    def states(self, job):
        return [event.state for event in self._of(job, events.AgentRunStateEvent)]

    def messages(self, job):
        return [(event.phase, event.content) for event in self._of(job, events.AgentMessageEvent)]

    def inputs(self, job):
        """The states that each input went through, in the order admitted. The task is first."""
        states = {}
        for event in self._of(job, events.AgentInputEvent):
            states.setdefault(event.message_id, []).append(event.state)
        return list(states.values())

    async def tool_completed(self, name):
        await self.tool_reached(name, "completed")

    async def tool_reached(self, name, state):
        for count in itertools.count(1):
            match await self._events.nth(count):
                case events.AgentToolEvent() as event if (event.tool_name, event.state) == (
                    name,
                    state,
                ):
                    return

    def _of(self, job, kind):
        return [e for e in self._events.values if isinstance(e, kind) and e.run_id == job.run_id]
