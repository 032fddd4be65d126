"""Running the test agent, and checking that nothing of it is left."""

import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from kedi_adapters import ACPAdapter

KEY = "dummy-agent-key"


@contextmanager
def launch(server, folder, *traits):
    env = {
        "AGENT_KEY": KEY,
        "PYTHONPATH": str(Path(__file__).parents[3]),
        "PYTHONPYCACHEPREFIX": str(Path.home() / "bytecode"),  # The scratch home of this test run.
    }
    args = ["-m", "tests.adapters.acp.agent", server.url, folder, *traits]
    yield ACPAdapter(sys.executable, args=args, env=env)
    assert not survivors(folder)


def lines(folder, name):
    return (folder / name).read_text().split() if (folder / name).exists() else []


def survivors(folder):
    alive = []
    for pid in lines(folder, "pids"):
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
                alive.append(pid)
    return alive
