import pytest

from tests.sandbox.fixtures import workers


@pytest.fixture(autouse=True)
def no_worker_is_left():
    yield
    assert workers() == []
