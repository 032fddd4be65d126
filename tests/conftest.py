"""Every test runs with no key, proxy or setting of the machine, and with all telemetry off."""

import os
import sys

import pytest
import trio.testing
from hypothesis import HealthCheck, settings

from tests.hangs import pytest_timeout_set_timer  # noqa: F401 (a hook)
from tests.model_server import ModelServer

KEPT = ("PATH", "LANG", "LC_ALL", "TMPDIR", "SYSTEMROOT", "PYTEST_")
QUIET = {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",  # Or DSPy, used directly, fetches a price list.
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}

settings.register_profile("any_speed", suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("any_speed")


@pytest.fixture(autouse=True, scope="session")
def scrubbed_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if not name.startswith(KEPT):
                patch.delenv(name)
        for name, value in (QUIET | {"HOME": str(tmp_path_factory.mktemp("home"))}).items():
            patch.setenv(name, value)
        yield


@pytest.fixture
def server(monkeypatch):
    """A model server on loopback, with the providers' environment variables pointing at it."""
    with ModelServer() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server
    assert not server.errors


@pytest.fixture
def clock():
    """Runs in real time, so a generous bound is missed only when a test makes the clock jump."""
    return trio.testing.MockClock(rate=1)


@pytest.fixture(params=["thread", *(["trio-asyncio"] if sys.version_info < (3, 14) else [])])
def bridge(request):
    return request.param
