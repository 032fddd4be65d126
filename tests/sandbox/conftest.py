import pytest

from tests.sandbox.fixtures import Host, workers


@pytest.fixture
def host():
    yield Host()
    assert workers() == []
