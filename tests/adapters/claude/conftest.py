from contextlib import asynccontextmanager

import pytest

from kedi_actors import KediRuntime
from kedi_adapters import ClaudeAdapter
from tests.conformance.backend import MESSAGES
from tests.conformance.stage import Stage


class RootStage(Stage):
    """Its runs have no parent, so a profile's own approval policy is the only one."""

    @asynccontextmanager
    async def scope(self, fail_closed=True):
        runtime = KediRuntime(self._profiles.values(), adapter=self.adapter)
        with self.events.listening():
            async with runtime.subagents(fail_closed=fail_closed) as agents:
                yield agents


@pytest.fixture
def stage(server):
    yield RootStage(server, ClaudeAdapter(MESSAGES))
    assert not server.refusals


@pytest.fixture
def project(tmp_path):
    """The run's cwd. Its parent is outside."""
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "app.py").write_text("print(1)\n")
    return folder
