import pytest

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
