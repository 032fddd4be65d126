import sys

import pytest

from tests.stops.hosts import Host, Sleepers

HOSTS = ["thread", *(["trio-asyncio"] if sys.version_info < (3, 14) else []), "asyncio", "uvloop"]


@pytest.fixture(params=HOSTS)
def host(request):
    return Host(request.param)


@pytest.fixture
def sleepers(tmp_path):
    sleepers = Sleepers(tmp_path / "pids")
    yield sleepers
    for process in sleepers.alive():
        process.kill()
