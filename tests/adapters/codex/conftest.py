import pytest

from kedi_adapters import CodexAdapter
from tests.adapters.codex.props import SCRIPTING
from tests.adapters.harnesses.stage import RootStage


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
