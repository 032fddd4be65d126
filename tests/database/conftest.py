import pytest

from tests.database.postgres import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server.settled()


@pytest.fixture
def clock(clock, monkeypatch):
    """A jump that comes while a store is at work mustn't pass for an outage."""
    monkeypatch.setattr("kedi_actors.store.shared.PATIENCE_SECONDS", 3600)
    return clock


@pytest.fixture
def patient(monkeypatch):
    """A command waits for a takeover however long that takes."""
    monkeypatch.setattr("kedi_actors.runtime.shared.attached.TAKEOVER_SECONDS", 3600)


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    """The URL of an empty database, of each kind in turn."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/agents.db"
    return request.getfixturevalue("postgres").new_store()
