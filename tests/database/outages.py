"""Ways for a database to go away and to come back. Each has a `begin` and an `end`."""

from contextlib import closing, contextmanager, suppress

import psycopg
import trio

from kedi_actors import StateError
from kedi_actors.store import sqlite
from kedi_actors.store.location import database_at
from kedi_actors.store.tables import Tables
from tests.database.workers import shared_of


class Full:
    """A SQLite file that may not grow."""

    def __init__(self, folder, monkeypatch):
        self.store, self._pages = f"sqlite:///{folder}/agents.db", 2**30
        execute_all = sqlite._Connection.execute_all

        def limited(connection, statements):
            connection.execute(f"PRAGMA max_page_count = {self._pages}")
            return execute_all(connection, statements)

        monkeypatch.setattr(sqlite._Connection, "execute_all", limited)

    def begin(self):
        self._pages = 1  # Which SQLite rounds up to what it has.

    def end(self):
        self._pages = 2**30


class NoSpace:
    """PostgreSQL's file for large entries is /dev/full, so the system says that the disk is."""

    def __init__(self, postgres):
        self.store = postgres.new_store()
        connection = database_at(self.store).connection(1)
        with closing(connection), connection.transaction(writes=True) as db:
            Tables(db, 1).open("it")
            [(path,)] = db.execute(
                "SELECT pg_relation_filepath(reltoastrelid) FROM pg_class "
                "WHERE oid = 'kedi_entries'::regclass"
            )
        self._sql("CHECKPOINT")  # Or the next would have to sync that file, and couldn't.
        self._file = postgres.folder / "data" / path
        self._real = self._file.rename(self._file.with_name("real"))
        self._file.symlink_to("/dev/full")

    def begin(self):
        """It's full from the start, for the first entry that is large."""

    def end(self):
        self._real.replace(self._file)
        self._sql("VACUUM FULL kedi_entries")  # So that open connections move to a new file.

    def _sql(self, statement):
        with psycopg.connect(self.store, autocommit=True) as db:
            db.execute(statement)


class Cut:
    """One open runtime's connection breaks. On PostgreSQL, that frees its lock.

    With `when`, it does so in the first transaction after which that query has a row.
    """

    def __init__(self, runtime, when=None, *, is_committed=True, lasts=True):

        self.shared, self.is_off, self.has_broken = shared_of(runtime).store(), False, False
        self._when, self._is_committed, self._lasts = when, is_committed, lasts
        self._connection = connection = self.shared._connection
        self._transaction, connection.transaction = connection.transaction, self._breaking

    def begin(self):
        self.is_off = True

    def end(self):
        self.is_off = False

    @contextmanager
    def _breaking(self, *, writes):
        if self.is_off:
            self._break()
        with self._transaction(writes=writes) as db:
            yield db
            is_due = self._when and not self.has_broken and db.execute(self._when)
            if is_due and not self._is_committed:
                self.is_off = self._lasts
                self._break()
        if is_due:
            self.is_off = self._lasts
            self._break()

    def _break(self):
        if not isinstance(self._connection, sqlite._Connection):
            self._connection.close()
        self.has_broken = True
        raise StateError("Cut.")


class Proxy:
    """In front of PostgreSQL. It's "silent", or "broken" in a way that only its clients notice."""

    def __init__(self, postgres, how):
        self._postgres, self._how = postgres, how
        self._is_up, self._clients = trio.Event(), []
        self._is_up.set()
        self.is_holding_up = False
        """Whether the first connection, which is the one that writes, is waiting in vain."""

    async def serve(self, task_status):
        [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
        port = listener.socket.getsockname()[1]
        self.store = self._postgres.new_store().replace(f":{self._postgres.port}/", f":{port}/")
        task_status.started()
        await trio.serve_listeners(self._relay, [listener])

    def begin(self):
        self._is_up = trio.Event()
        for each in self._clients if self._how == "broken" else ():
            each.cancel()

    def end(self):
        self._is_up.set()

    async def _relay(self, client):
        async def copy(source, sink):
            with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
                async for data in source:
                    self.is_holding_up |= is_first and not self._is_up.is_set()
                    await self._is_up.wait()
                    await sink.send_all(data)
            await sink.aclose()

        is_first = not self._clients
        if self._how == "broken" and not self._is_up.is_set():
            return
        async with await trio.open_tcp_stream("127.0.0.1", self._postgres.port) as server:
            async with trio.open_nursery() as nursery:
                self._clients.append(nursery.cancel_scope)
                nursery.start_soon(copy, client, server)
                nursery.start_soon(copy, server, client)
            if nursery.cancel_scope.cancel_called:
                await client.aclose()
                await trio.sleep_forever()
