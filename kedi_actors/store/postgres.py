"""PostgreSQL, for the processes of several machines.

A holder's lock is an advisory lock on the connection that it writes through, so it can never write
without it. A second connection listens for its wakes.
"""

import itertools
import re
import selectors
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
import trio
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import DiagnosticField, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGconn, PGresult

from kedi_actors.errors import ProfileError, StateError
from kedi_actors.store.database import Statement

SILENCE_SECONDS = 30
"""The server drops a holder that says nothing for this long, be it paused or cut off."""
RESTART_SECONDS = 3
"""After a restart, which frees every lock, holders have this long to come back for their work."""

_SCHEMA_LOCK = 0x6B656469
_DEFAULTS = {
    "application_name": "kedi-actors",
    "connect_timeout": 5,
    # So that a network that has gone silent is noticed in 10 s, also while an answer is awaited.
    "tcp_user_timeout": 10_000,
    "keepalives_idle": 4,
    "keepalives_interval": 2,
    "keepalives_count": 3,
}
# The server may not know yet that this holder's last connection, which has its lock, has broken.
_SETUP = """
    SET idle_session_timeout = '{silence}s';
    SET idle_in_transaction_session_timeout = '{silence}s';
    SET lock_timeout = '5s';
    SET default_transaction_isolation = 'read committed';
    SELECT pg_terminate_backend(pid) FROM pg_locks
        WHERE locktype = 'advisory' AND mode = 'ExclusiveLock' AND granted AND objsubid = 1
        AND (classid::bigint << 32 | objid::bigint) = {holder}
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database());
    SELECT pg_advisory_lock({holder})
"""


class Postgres:
    files = ()

    def __init__(self, url: str) -> None:
        parts: dict[str, Any] = {}
        with suppress(psycopg.Error, ValueError):  # Its words may quote the password.
            parts = _DEFAULTS | conninfo_to_dict(url)
        host, port, name = (str(parts.get(key, "")) for key in ("host", "port", "dbname"))
        # A bare "@" or "/" in a password leaves the rest of it in one of these.
        if not parts or "@" in host + name or port.strip("0123456789,"):
            raise ProfileError(
                "store isn't a valid PostgreSQL URL. Write it as postgresql://USER:PASSWORD@HOST/"
                "DATABASE, and percent-encode any special character in the password."
            )
        self._parts = parts
        self.name = f"postgresql://{host}{port and ':'}{port}/{name}"

    def connection(self, holder: int) -> "_Connection":
        return _Connection(self, holder)

    def connect(self, setup: str) -> psycopg.Connection[Any]:
        # If psycopg prepared statements too, it would drop ours along with its own at a rollback.
        raw = psycopg.connect(**self._parts, autocommit=True, prepare_threshold=None)
        try:
            raw.execute(setup.encode())
        except BaseException:
            raw.close()
            raise
        return raw

    def error(self, cause: psycopg.Error) -> StateError:
        said = " ".join(str(cause).split())
        if password := self._parts.get("password"):
            said = said.replace(password, "***")
        return StateError(f"The store {self.name} can't be used: {said}")


class _Connection:
    for_update = "FOR UPDATE"

    def __init__(self, database: Postgres, holder: int) -> None:
        self._database, self._holder = database, holder
        self._raw: psycopg.Connection[Any] | None = None
        self._prepared: dict[str, bytes] = {}

    @contextmanager
    def transaction(self, *, writes: bool) -> Iterator["_Connection"]:
        try:
            if self._raw is None or not _is_ready(self._raw.pgconn):
                self.close()
                setup = _SETUP.format(silence=SILENCE_SECONDS, holder=self._holder)
                self._raw, self._prepared = self._database.connect(setup), {}
            if writes:
                with self._raw.transaction():
                    yield self
            else:
                yield self
            return
        except psycopg.Error as cause:
            error = self._database.error(cause)
        raise error  # Out here, so that it doesn't lead back to the connection and its password.

    def attempt(self, statements: Sequence[Statement]) -> list[int] | None:
        # Outside BEGIN, a pipeline is a transaction of its own.
        with self.transaction(writes=False), suppress(psycopg.IntegrityError):
            return self.execute_all(statements)
        return None

    def close(self) -> None:
        if self._raw:
            self._raw.close()

    async def listen(self, woken: Callable[[], None]) -> None:
        while True:
            with suppress(psycopg.Error, OSError):
                await self._listen_once(woken)
            await trio.sleep(0.5)

    async def _listen_once(self, woken: Callable[[], None]) -> None:
        made = Future[psycopg.Connection[Any]]()
        try:
            # Abandoned so that a silent server can't delay closing. It's closed whenever it's made.
            await trio.to_thread.run_sync(
                lambda: made.set_result(self._database.connect(f"LISTEN kedi_{self._holder}")),
                abandon_on_cancel=True,
                limiter=trio.CapacityLimiter(1),
            )
            raw = made.result()
            while True:
                woken()
                await trio.lowlevel.wait_readable(raw.fileno())
                raw.pgconn.consume_input()  # Which never blocks.
                while raw.pgconn.notifies():
                    pass
        finally:
            made.add_done_callback(lambda _: made.result().close())

    def execute(self, statement: str, *parameters: object) -> list[Any]:
        assert self._raw
        cursor = self._raw.execute(statement.replace("?", "%s").encode(), parameters)
        return cursor.fetchall() if cursor.description else []

    def execute_all(self, statements: Sequence[Statement]) -> list[int]:
        # Through libpq's own pipeline, as psycopg's cursors cost more than all else in a commit.
        assert self._raw
        server, names = self._raw.pgconn, self._prepared
        for statement in {each for each, _ in statements} - names.keys():
            server.enter_pipeline_mode()
            server.send_prepare(name := b"kedi_%d" % len(names), _numbered(statement))
            _results(server, 1)
            names[statement] = name
        server.enter_pipeline_mode()
        for statement, parameters in statements:
            values = [None if each is None else str(each).encode() for each in parameters]
            server.send_query_prepared(names[statement], values)
        return [each.command_tuples or 0 for each in _results(server, len(statements))]

    def has_table(self, name: str) -> bool:
        # Not to_regclass, whose cache may not show what has been made while this waited for a lock.
        listed = "SELECT 1 FROM pg_tables WHERE tablename = ? AND schemaname = current_schema()"
        return bool(self.execute(listed, name))

    def lock_schema(self) -> None:
        self.execute("SELECT pg_advisory_xact_lock(?)", _SCHEMA_LOCK)

    def is_alive(self, holder: int) -> bool:
        [(alive,)] = self.execute(
            f"SELECT now() < pg_postmaster_start_time() + interval '{RESTART_SECONDS} s' "
            "OR NOT pg_try_advisory_xact_lock_shared(?)",
            holder,
        )
        return bool(alive)

    def wake(self, holder: int) -> None:
        self.execute("SELECT pg_notify(?, '')", f"kedi_{holder}")


def _is_ready(server: PGconn) -> bool:
    """A failure can leave a connection open but in the middle of a command, which is for good."""
    return server.transaction_status == TransactionStatus.IDLE and not server.pipeline_status


def _numbered(statement: str) -> bytes:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", statement).encode()


def _results(server: PGconn, count: int) -> list[PGresult]:
    """End a pipeline of that many commands, and raise the first of their errors."""
    results = []
    try:
        server.pipeline_sync()
        for _ in range(2 * count + 1):  # Each has a result and a None, and then comes the sync's.
            while (is_sending := server.flush()) or server.is_busy():
                with selectors.DefaultSelector() as ready:
                    writable = selectors.EVENT_WRITE if is_sending else 0
                    ready.register(server.socket, selectors.EVENT_READ | writable)
                    ready.select()
                server.consume_input()
            if result := server.get_result():
                results.append(result)
        server.exit_pipeline_mode()
    except psycopg.Error:
        server.finish()  # It's out of step with the server, so the next use makes another.
        raise
    for result in results:
        if result.status == ExecStatus.FATAL_ERROR:
            # Only these two fields, since the detail may quote a row.
            state = result.error_field(DiagnosticField.SQLSTATE) or b""
            said = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
            kind = psycopg.IntegrityError if state.startswith(b"23") else psycopg.OperationalError
            raise kind(said.decode(errors="replace"))
    return results[:count]
