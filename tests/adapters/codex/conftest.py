import pytest

from kedi_adapters import CodexAdapter
from tests.adapters.codex.fixtures import SCRIPTING
from tests.adapters.harnesses.fixtures import RootScenario


@pytest.fixture
def model():
    return SCRIPTING


@pytest.fixture
def scenario(model, server):
    yield RootScenario(server, CodexAdapter(model))
    assert not server.refusals


@pytest.fixture
def cwd(tmp_path):
    (folder := tmp_path / "project").mkdir()
    return folder
