"""The adapter and model named on the command line. Only read-only tools are allowed."""

import pkgutil

from benchmarks.contenders.kedi import Kedi
from kedi_actors import KediRuntime, Profile, tool


class Yours(Kedi):
    def __init__(self, adapter, model):
        if ":" in adapter:
            found = pkgutil.resolve_name(adapter)
            adapter = found() if callable(found) else found
        super().__init__(adapter)

        @tool(risk="read_only")
        async def park() -> str:
            """Wait for a review."""
            return await self.probe.park()

        profiles = [Profile("parent", subagents=["child"]), Profile("child", tools=[park])]
        self.runtime = KediRuntime(profiles, adapter=adapter, model=model)

    def open(self):
        return self.runtime
