"""Running a snippet as a program of its own, for what can only be seen from outside a process."""

import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parent.parent


def start_program(source):
    return subprocess.Popen(
        [sys.executable, "-u", "-c", textwrap.dedent(source)],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, timeout=110):
    """The limit is only for a hang, and comes just before the test's own."""
    with process:
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        finally:
            process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run_program(source):
    return finish(start_program(source))
