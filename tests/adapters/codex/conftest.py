from contextlib import asynccontextmanager

import pytest

from kedi_actors import KediRuntime
from kedi_adapters import CodexAdapter
from tests.adapters.codex.props import SCRIPTING
from tests.conformance.stage import Stage


class RootStage(Stage):
    """Runs its profiles as roots, so that no owner's policy narrows theirs."""

    @asynccontextmanager
    async def scope(self, fail_closed=True, **options):
        runtime = KediRuntime(self._profiles.values(), adapter=self.adapter, **options)
        with self.events.listening():
            async with runtime.subagents(fail_closed=fail_closed) as agents:
                yield agents


@pytest.fixture
def model():
    return SCRIPTING


@pytest.fixture
def stage(model, server):
    yield RootStage(server, CodexAdapter(model))
    assert not server.refusals


@pytest.fixture
def cwd(tmp_path):
    (folder := tmp_path / "project").mkdir()
    return folder
