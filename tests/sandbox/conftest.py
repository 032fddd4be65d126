import pytest

from tests.sandbox.props import Host, workers


@pytest.fixture
def host():
    yield Host()
    assert workers() == []
