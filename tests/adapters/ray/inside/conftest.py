"""These tests start Ray. `test_in_a_namespace.py` runs them where that is allowed."""

import pytest

from tests.adapters.ray import cluster as clusters
from tests.adapters.ray import namespace
from tests.adapters.ray.tools import open_switchboard
from tests.conformance.recorder import Recorder

collect_ignore_glob = [] if namespace.is_inside() else ["test_*.py"]


@pytest.fixture(autouse=True)
def cluster():
    return clusters.shared()


@pytest.fixture
async def board():
    async with open_switchboard() as board:
        yield board


@pytest.fixture
def events():
    return Recorder()
