import pytest

from kedi_adapters import DirectAdapter, PydanticAdapter
from tests.conformance.backend import CHAT
from tests.conformance.fixtures import Scenario


@pytest.fixture(params=[DirectAdapter, PydanticAdapter], ids=lambda adapter: adapter.name)
def adapter(request):
    """Each of the two adapters on Pydantic AI, as a class."""
    return request.param


@pytest.fixture
def scenario(adapter, server):
    yield Scenario(server, adapter(CHAT))
    assert not server.refusals
