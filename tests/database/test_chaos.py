"""A little of what `chaos` can do. Its own help gives the commands for the full sizes."""

import json
import subprocess
import sys


def test_trees_complete_once_while_workers_are_killed_and_paused(store):
    sizes = ["--workers", "2", "--kills", "4", "--pauses", "1", "--owner", "ann"]
    strict = ["--direct"] if store.startswith("sqlite") else []
    command = [sys.executable, "-m", "tests.database.chaos", store, *sizes, *strict]
    counts = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert counts["kills"] >= 4 and counts["effects"] >= 5
