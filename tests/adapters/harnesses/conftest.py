import pytest

from kedi_actors.loop import retries
from kedi_adapters import ClaudeAdapter, CodexAdapter
from tests.adapters.harnesses.fixtures import RootScenario


@pytest.fixture(params=["claude", "codex"])
def scenario(request, server, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE_SECONDS", 0.001)
    adapters = {"claude": ClaudeAdapter("claude-sonnet-4-6"), "codex": CodexAdapter("gpt-4o")}
    yield RootScenario(server, adapters[request.param])
    assert not server.refusals


@pytest.fixture
def home(tmp_path, monkeypatch):
    (folder := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.fixture
def project(home):
    (folder := home / "project").mkdir()
    (folder / "app.py").write_text("ANSWER = 41\n")
    return folder
