from contextlib import asynccontextmanager

from kedi_actors import KediRuntime
from tests.conformance.fixtures import Scenario


class RootScenario(Scenario):
    """Its runs have no parent, so a profile's own approval policy is the only one."""

    @asynccontextmanager
    async def scope(self, fail_closed=True, **options):
        runtime = KediRuntime(self._profiles.values(), adapter=self.adapter, **options)
        with self.events.listening():
            async with runtime.subagents(fail_closed=fail_closed) as agents:
                self.runtime = runtime
                yield agents


def names(folder):
    return sorted(path.name for path in folder.iterdir())
