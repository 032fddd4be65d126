"""PostgreSQL, for the processes of several machines.

A holder's lock is an advisory lock on the connection that it writes through, so it can never write
without it. A second connection listens for its wakes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
import trio
from psycopg.conninfo import conninfo_to_dict

from kedi_actors.errors import ProfileError, StateError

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
        raw = psycopg.connect(**self._parts, autocommit=True)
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

    @contextmanager
    def transaction(self, *, writes: bool) -> Iterator["_Connection"]:
        try:
            if self._raw is None or self._raw.closed:
                setup = _SETUP.format(silence=SILENCE_SECONDS, holder=self._holder)
                self._raw = self._database.connect(setup)
            if writes:
                with self._raw.transaction():
                    yield self
            else:
                yield self
            return
        except psycopg.Error as cause:
            error = self._database.error(cause)
        raise error  # Out here, so that it doesn't lead back to the connection and its password.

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

    def execute_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        assert self._raw
        if len(rows := list(rows)) > 2:  # Below that, a pipeline costs more than it saves.
            self._raw.cursor().executemany(statement.replace("?", "%s").encode(), rows)
            return
        for row in rows:
            self.execute(statement, *row)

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
