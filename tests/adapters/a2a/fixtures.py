"""A scenario with no owner above its profiles, so their own approval policy is the only one."""

from contextlib import asynccontextmanager

from kedi_actors import KediRuntime
from tests.conformance import fixtures


class Scenario(fixtures.Scenario):
    @asynccontextmanager
    async def scope(self, fail_closed=True, **options):
        options.setdefault("cleanup_timeout", 50)  # However slow the machine is.
        runtime = KediRuntime(self._profiles.values(), adapter=self.adapter, **options)
        with self.events.listening():
            async with runtime.subagents(fail_closed=fail_closed) as agents:
                yield agents
