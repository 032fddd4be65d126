"""A real PostgreSQL server on loopback, in a scratch folder."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psycopg

from kedi_actors.store.postgres import RESTART_SECONDS

PASSWORD = "dummy-password-7f3a"


def programs():
    """Debian keeps them off the PATH."""
    if found := shutil.which("initdb"):
        return Path(found).resolve().parent
    if installed := sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        return installed[-1].parent
    raise RuntimeError("These tests need PostgreSQL 14 or later. Install it, or use tests/run.")


class Postgres:
    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="kedi-postgres-"))
        (self.folder / "password").write_text(PASSWORD)
        self._as = {"user": "nobody"} if os.geteuid() == 0 else {}  # It refuses to run as root.
        if self._as:
            shutil.chown(self.folder, "nobody")
        options = ["--username=kedi", "--pwfile=password", "--auth=password", "--no-sync"]
        self._run("initdb", *options, "--encoding=UTF8", "--no-locale").wait()
        # It stays bound, so that no other test is given the port while the server is down.
        self._reserved = socket.socket()
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", 0))
        self.port = self._reserved.getsockname()[1]
        if sys.platform != "linux":  # Only there can the server then bind it too.
            self._reserved.close()
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        self._reserved.close()
        shutil.rmtree(self.folder)

    def start(self):
        where = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self.process = self._run("postgres", *where)
        while True:
            try:
                return psycopg.connect(self.url("postgres")).close()
            except psycopg.OperationalError:
                assert self.process.poll() is None, (self.folder / "log").read_text()
                time.sleep(0.05)

    def settled(self):
        """Until it has been up for this long, no holder counts as dead."""
        time.sleep(RESTART_SECONDS)
        return self

    def stop(self):
        """At once, as in a crash."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def url(self, database):
        return f"postgresql://kedi:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_store(self):
        """A schema, as a database is hundreds of files to copy and to delete."""
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {(name := f'test_{secrets.token_hex(6)}')}")
        return self.url(f"postgres?options=-csearch_path%3D{name}")

    def _run(self, program, *arguments):
        with (self.folder / "log").open("a") as log:
            command = [programs() / program, "-D", "data", *arguments]
            return subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **self._as)
