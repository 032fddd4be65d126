import pytest

from tests.conformance.backends import BACKENDS
from tests.conformance.fixtures import Scenario


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*names): only for adapters with each supports_<name>")


def pytest_collection_modifyitems(config, items):
    """A test that an adapter doesn't claim to pass is deselected, so that no skip can hide."""
    unfit = {item for item in items if not _fits(item)}
    if unfit:
        config.hook.pytest_deselected(items=list(unfit))
        items[:] = [item for item in items if item not in unfit]


def _fits(item):
    return all(
        getattr(item.callspec.params["backend"].adapter.capabilities, f"supports_{name}")
        for mark in item.iter_markers("needs")
        for name in mark.args
    )


@pytest.fixture(params=BACKENDS, ids=lambda backend: backend.id)
def backend(request):
    return request.param


@pytest.fixture
def scenario(backend, server, tmp_path):
    with backend.open(server, tmp_path) as adapter:
        yield Scenario(server, adapter, backend.bridge)
    assert not server.refusals
