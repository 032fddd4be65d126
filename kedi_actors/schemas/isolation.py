"""Validate in a process of its own. A thread wouldn't do: a regex match holds the GIL."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import trio

from kedi_actors.schemas import worker
from kedi_actors.schemas.verdicts import Problem, Runaway

SECONDS = 5.0

_limiter = trio.lowlevel.RunVar[trio.CapacityLimiter]("validation workers")


async def judge(
    schema: Any, patterns: dict[str, str], result: str
) -> tuple[list[Problem], list[worker.Path]]:
    """Like `worker.judge`, for JSON text. Cancellation kills the worker at once."""
    async with _workers():
        done = await trio.run_process(
            [sys.executable, "-P", "-Wignore", worker.__file__, str(SECONDS)],
            stdin=f"[{json.dumps(schema)},{json.dumps(patterns)},{result}]".encode(),
            capture_stdout=True,
            capture_stderr=True,
            check=False,
            deliver_cancel=_kill,
            env=os.environ | {"PYTHONPATH": _import_path()},
            start_new_session=True,  # Ctrl-C is for the host to handle.
        )
    if done.returncode == 0:
        problems, slips = json.loads(done.stdout)
        return [(path, reason) for path, reason in problems], slips
    raise Runaway(_why(done.stderr.decode(errors="replace").strip(), done.returncode))


def _workers() -> trio.CapacityLimiter:
    # A worker's time limit is by the wall clock, so workers mustn't starve one another.
    try:
        return _limiter.get()
    except LookupError:
        _limiter.set(trio.CapacityLimiter(min(max(os.cpu_count() or 2, 2), 8)))
        return _limiter.get()


def _import_path() -> str:
    # The host's libraries, less the current directory, where a child may have written files.
    here = Path.cwd()
    return os.pathsep.join(entry for entry in sys.path if Path(entry).resolve() != here)


async def _kill(process: trio.Process) -> None:
    process.kill()


def _why(stderr: str, status: int) -> str:
    if stderr.startswith("Timeout"):
        return (
            f"Validation took more than {SECONDS:g} s. Simplify final_schema: look for a pattern "
            "that backtracks, refs that multiply, or uniqueItems on a long array."
        )
    if "RecursionError" in stderr:
        return "Validation recursed without end. Remove the $ref loop from final_schema."
    last_words = stderr.rpartition("\n")[2][:200] or f"exit status {status}"
    return f"The validator stopped without a verdict ({last_words}). Simplify final_schema."
