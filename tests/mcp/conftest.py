import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from kedi_actors import McpServer
from tests.mcp.fixtures import SCRIPT, TOKEN


@pytest.fixture(scope="session")
def web(tmp_path_factory):
    """One server over HTTP for all tests, since each start takes over a second."""
    folder = tmp_path_factory.mktemp("web")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, fd = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", listener.fileno()
        command = [sys.executable, SCRIPT, "http", str(fd), folder]
        with subprocess.Popen(command, pass_fds=[fd]) as process:
            yield SimpleNamespace(
                url=url,
                folder=folder,
                server=McpServer(url=url, headers=TOKEN),
                legacy=McpServer(url=url, headers=TOKEN | {"X-Legacy": "1"}),
            )
            process.kill()
