import pytest

from kedi_adapters import ClaudeAdapter
from tests.adapters.harnesses.fixtures import RootScenario
from tests.conformance.backend import MESSAGES


@pytest.fixture
def scenario(server):
    yield RootScenario(server, ClaudeAdapter(MESSAGES))
    assert not server.refusals


@pytest.fixture
def project(tmp_path):
    """The run's cwd. Its parent is outside."""
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "app.py").write_text("print(1)\n")
    return folder
