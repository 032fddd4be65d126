"""The harness's end of a contender's process."""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parent.parent


class Process:
    """Starts on first use, and again after a failure, which may have left work behind."""

    def __init__(self, entry, logs):
        self.entry, self.versions = entry, {}
        self._log = logs / f"{entry.name}.log"
        self._log.write_bytes(b"")
        self._child, self._aborted = None, False

    def ask(self, **request):
        """Return a dict with one of `samples`, `unsupported` and `failed`."""
        if self._aborted:
            return {"failed": "interrupted"}
        try:
            if self._child is None:
                self._start()
            print(json.dumps(request), file=self._child.stdin, flush=True)
            answer = self._read()
        except (OSError, EOFError) as error:
            answer = {"failed": str(error)}
        if "failed" in answer:
            self.close()
            answer["failed"] += f" (see logs/{self._log.name})"
        return answer

    def close(self):
        child, self._child = self._child, None
        if child:
            with suppress(subprocess.TimeoutExpired):
                child.communicate(timeout=10)
            child.kill()
            child.wait()

    def abort(self):
        """From any thread, make `ask` return soon, now and later."""
        self._aborted = True
        if child := self._child:
            child.terminate()

    def _start(self):
        python, options = [sys.executable], json.dumps(self.entry.options)
        if requirement := self.entry.requirement:
            uv = ["uv", "run", "--quiet", "--no-project", "--isolated", "--python", sys.executable]
            python = [*uv, "--with", requirement, "python"]
        with self._log.open("ab") as log:
            self._child = subprocess.Popen(
                [*python, "-m", "benchmarks.worker", self.entry.name, "--options", options],
                cwd=ROOT,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.versions = self._read()["versions"]

    def _read(self):
        if line := self._child.stdout.readline():
            return json.loads(line)
        lines = self._log.read_text(errors="replace").splitlines() or ["no output"]
        hung = any(line.startswith("Timeout (") for line in lines)
        raise EOFError("it ran out of time" if hung else f"its process ended: {lines[-1]}")
