import pytest

from kedi_actors.loop import retries
from kedi_adapters import LangChainAdapter, PydanticAdapter
from tests.conformance.backend import CHAT, Backend
from tests.conformance.backends import BACKENDS
from tests.conformance.fixtures import Scenario

# Only the tests of what is on the wire need every pairing of an adapter and a protocol.
WIRE_ONLY = [
    Backend("langchain-thread-chat", LangChainAdapter, CHAT, "thread"),
    Backend("pydantic-thread-chat", PydanticAdapter, CHAT, "thread"),
]


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*names): only for adapters with each supports_<name>")
    config.addinivalue_line(
        "markers", "wire(*protocols): only for adapters that speak one of these"
    )


def pytest_collection_modifyitems(config, items):
    """A test that an adapter doesn't claim to pass is deselected, so that no skip can hide."""
    unfit = {item for item in items if not _fits(item)}
    if unfit:
        config.hook.pytest_deselected(items=list(unfit))
        items[:] = [item for item in items if item not in unfit]


def _fits(item):
    needs = [name for mark in item.iter_markers("needs") for name in mark.args]
    backend = item.callspec.params.get("backend") if hasattr(item, "callspec") else None
    if not isinstance(backend, Backend):
        return True
    if wire := item.get_closest_marker("wire"):
        if backend.wire not in (wire.args or ("chat", "responses", "messages")):
            return False
    elif backend in WIRE_ONLY:
        return False
    return all(getattr(backend.adapter.capabilities, f"supports_{name}") for name in needs)


@pytest.fixture(params=BACKENDS + WIRE_ONLY, ids=lambda backend: backend.id)
def backend(request):
    return request.param


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE_SECONDS", 0.001)


@pytest.fixture
def scenario(backend, server, tmp_path):
    with backend.open(server, tmp_path) as adapter:
        yield Scenario(server, adapter, backend.bridge)
    assert not server.refusals
