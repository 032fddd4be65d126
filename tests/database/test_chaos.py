"""A little of what `chaos` can do. Its own help gives the commands for the full sizes."""

import json
import subprocess
import sys


def test_trees_complete_once_while_workers_are_killed_and_paused(store):
    sizes = ["--workers=2", "--kills=3", "--at-once=1", "--owner=ann"]
    sizes.append("--direct" if store.startswith("sqlite") else "--pauses=1")
    command = [sys.executable, "-m", "tests.database.chaos", store, *sizes]
    counts = json.loads(subprocess.check_output(command))
    assert counts["kills"] >= 3 and counts["effects"] >= 5
    assert counts["approvals"] + counts["withdrawn by a redirect"] >= 1
