import time

import pytest

from kedi_actors.store.postgres import RESTART_SECONDS
from tests.database.postgres import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        time.sleep(RESTART_SECONDS)  # Until then, no holder counts as dead.
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    """The URL of an empty database, of each kind in turn."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/agents.db"
    return request.getfixturevalue("postgres").new_store()
