import pytest
import trio.testing

from tests.adapters.a2a.fixtures import Scenario
from tests.adapters.acp.launch import launch


@pytest.fixture
def traits():
    return ""


@pytest.fixture
def scenario(server, tmp_path, traits):
    with launch(server, tmp_path, *traits.split()) as adapter:
        yield Scenario(server, adapter)
    assert not server.refusals


@pytest.fixture
def clock():
    """Runs in real time, for the sake of the pipes, until a test makes it jump."""
    return trio.testing.MockClock(rate=1)
