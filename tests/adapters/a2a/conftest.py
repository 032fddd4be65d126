from contextlib import ExitStack

import pytest

from kedi_adapters import A2AAdapter
from tests.adapters.a2a.agent import Agent
from tests.adapters.a2a.fixtures import Scenario


@pytest.fixture
def serve(server):
    with ExitStack() as agents:
        yield lambda **options: agents.enter_context(Agent(server.url, **options))


@pytest.fixture
def streaming():
    return True


@pytest.fixture
def agent(serve, streaming):
    return serve(streaming=streaming)


@pytest.fixture
def scenario(server, agent):
    return Scenario(server, A2AAdapter(agent.url))
