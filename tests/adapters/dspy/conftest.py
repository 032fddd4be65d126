import pytest

from kedi_adapters import DSPyAdapter


@pytest.fixture
def adapter():
    return DSPyAdapter
