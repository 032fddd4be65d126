"""Finding the processes of a run."""

from contextlib import suppress

import psutil


def working_in(folder):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd() == str(folder):
                found.append(process)
    return found


def claude_in(folder):
    """Without its helpers, which come and go."""
    [claude] = set(working_in(folder)) & set(psutil.Process().children())
    return claude
