"""A little of what `chaos` can do. Its own help gives the commands for the full sizes."""

import json
import subprocess
import sys

import pytest


@pytest.mark.timeout(300)
def test_trees_complete_once_while_workers_are_killed_and_paused(store):
    sizes = ["--workers=2", "--kills=3", "--at-once=1", "--owner=ann", "--patience=200"]
    sizes.append("--direct" if store.startswith("sqlite") else "--pauses=1")
    command = [sys.executable, "-m", "tests.database.chaos", store, *sizes]
    counts = json.loads(subprocess.check_output(command))
    assert counts["kills"] >= 3 and counts["effects"] >= 1
    # A tree has 13 payments. Four are in leaves that may be redirected, and any may be cut off.
    assert counts["effects"] + counts["unknown"] >= 9
    assert counts["approvals"] + counts["withdrawn by a redirect"] >= 1
