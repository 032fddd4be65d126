import pytest

from kedi_adapters import LangChainAdapter


@pytest.fixture
def adapter():
    return LangChainAdapter
