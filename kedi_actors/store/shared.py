"""The actor that makes a `Store` of a database, which other processes use at the same time.

Saving only notes that a conversation has changed. Each commit takes a snapshot of all those in one
step, so what is stored is always a state that the whole process was really in. One piece of
database work runs at a time, in a thread, and whoever waits for it can always be cancelled.
"""

import collections
import math
import queue
import secrets
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, TypeVar

import attrs
import outcome
import trio

from kedi_actors.errors import StateError
from kedi_actors.log import logger
from kedi_actors.store import mail
from kedi_actors.store.changes import Row
from kedi_actors.store.database import Database
from kedi_actors.store.interface import LINGER_SECONDS, SWEEP_SECONDS, Snapshot, sweep_seconds
from kedi_actors.store.mail import Command
from kedi_actors.store.records import ConversationRecord
from kedi_actors.store.tables import Refusal, Tables, Written, write_known

T = TypeVar("T")

TICK_SECONDS = 0.25
"""How often it looks for news unasked, writes progress, and tries again after a failure."""
PATIENCE_SECONDS = 30
"""How long the database may be away before whoever waits for it gets `StateError`."""
TRUST_SECONDS = 2
"""How long an answer shows that the lock is still ours. It's less than the time for which a
restarted server keeps a holder's trees, and far less than the silence that a server tolerates."""


def new_holder() -> int:
    return 2**62 + secrets.randbits(62)


def has_passed(seconds: float, since: float) -> bool:
    """By the wall clock, which counts a machine's sleep too. If it was set back, they may have."""
    return not 0 <= time.time() - since < seconds


class Client(Protocol):
    """The runtime, as its store knows it."""

    def written(self, record: ConversationRecord) -> None: ...
    def refused(self, key: str, refusal: Refusal) -> None: ...

    def reconnected(self) -> None:
        """Its lock may have been free for a while."""

    def look(self) -> Callable[[Tables], Callable[[], None]]:
        """What to read now, in a thread. That returns what to do about it, back in Trio."""


@attrs.define(eq=False)
class _Job:
    work: Callable[[Tables], Any]
    writes: bool
    result: outcome.Outcome[Any] | None = None
    done: trio.Event = attrs.Factory(trio.Event)


@attrs.define(eq=False)
class _Batch:
    snapshots: dict[str, Snapshot] = attrs.Factory(dict)
    answers: dict[Command, object] = attrs.Factory(dict)
    committed: trio.Event = attrs.Factory(trio.Event)
    due: float = math.inf


class _Thread(threading.Thread):
    """Does one thing after another, at a fraction of the cost of `trio.to_thread`.

    It's a daemon, and a wait for it can be abandoned, so that a server that hangs can't keep the
    process from ending.
    """

    def __init__(self) -> None:
        super().__init__(target=self._serve, name="kedi-actors store", daemon=True)
        self._token = trio.lowlevel.current_trio_token()
        self._work = queue.SimpleQueue[Callable[[], None] | None]()

    async def do(self, work: Callable[[], T], *, is_last: bool = False) -> outcome.Outcome[T]:
        done, results = trio.Event(), []

        def run() -> None:
            results.append(outcome.capture(work))
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(done.set)

        self._work.put(run)
        if is_last:
            self._work.put(None)
        await done.wait()
        return results.pop()

    def _serve(self) -> None:
        while work := self._work.get():
            work()
            del work  # It may hold whole conversations.


class SharedStore:
    def __init__(
        self, database: Database, holder: int, client: Client, retention: float | None = None
    ) -> None:
        self._name, self._connection = database.name, database.connection(holder)
        self._holder, self._client, self._retention = holder, client, retention
        self._next, self._writing = _Batch(), _Batch()
        self._jobs: collections.deque[_Job] = collections.deque()
        self._look_at = self._sweep_at = -math.inf
        self._idle, self._woken = trio.CancelScope(), trio.Event()
        self._thread = _Thread()
        self._rows: dict[str, Row] = {}
        """Those that it holds, as it last wrote them. Only its thread uses this."""
        self.failure: StateError | None = None
        self._failing_since = self._busy_since = math.inf
        self._heard_at = -math.inf
        """When it sent the last look that was answered."""
        self._checking: _Batch | None = None
        """After a failure, the commit that shows which conversations it still holds."""

    # As a `Store`.

    def save(self, key: str, snapshot: Snapshot, *, is_progress: bool = False) -> None:
        self._next.snapshots[key] = snapshot
        if not is_progress or self._next.due == math.inf:
            self._commit_within(TICK_SECONDS if is_progress else LINGER_SECONDS)

    async def saved(self, ids: Collection[str]) -> None:
        for batch in (self._next, self._writing):
            if any(key in batch.snapshots for key in ids):
                return await self._committed(batch)
        return await trio.lowlevel.checkpoint()

    async def flush(self) -> None:
        await self.saved([*self._next.snapshots, *self._writing.snapshots])

    async def listed(self, parent: str | None, owner: str) -> list[ConversationRecord]:
        return await self.use(lambda tables: tables.listed(parent, owner))

    async def find(self, run_id: str) -> ConversationRecord | None:
        return await self.use(lambda tables: tables.find(run_id))

    async def forget(self, owner: str) -> None:
        await self.use(lambda tables: tables.forget(owner), writes=True)

    # For what only a database can do.

    async def use(self, work: Callable[[Tables], T], *, writes: bool = False) -> T:
        """Run `work` in a transaction, after all that has been saved. It must be safe to retry."""
        self._jobs.append(job := _Job(work, writes))
        self._commit_within(0)
        try:
            await self._wait_for(job.done)
        except BaseException:
            job.done.set()  # So that it's skipped, unless it has begun.
            raise
        assert job.result
        value: T = job.result.unwrap()
        return value

    def answer(self, command: Command, value: object) -> None:
        """It's committed with the command's conversation, which the caller has just saved."""
        self._next.answers[command._replace(body=None)] = value
        self._commit_within(0)

    def drop(self, key: str) -> None:
        """Write nothing that has been saved or answered for this conversation."""
        self._next.snapshots.pop(key, None)
        for command in [each for each in self._next.answers if each.conversation == key]:
            del self._next.answers[command]

    def look_now(self) -> None:
        self._look_at = -math.inf
        self._woken.set()

    @property
    def is_in_doubt(self) -> bool:
        """Whether another process may have taken something that it thinks it holds."""
        is_unchecked = self.failure or (self._checking and not self._checking.committed.is_set())
        return bool(is_unchecked) or has_passed(TRUST_SECONDS, self._heard_at)

    def check_reachable(self) -> None:
        if trio.current_time() >= self._away_since + PATIENCE_SECONDS:
            raise self._given_up()

    # Its own Trio task.

    async def serve(self, started: Callable[["SharedStore"], None]) -> None:
        """Hold the lock, and do what is asked, until cancelled."""
        self._thread.start()
        try:
            await self._transact(lambda tables: tables.open(self._name), writes=True)
            started(self)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._connection.listen, self.look_now)
                while True:
                    await self._do_what_is_due()
        finally:
            # Shielded so that what was saved just before the store closes is still written.
            with trio.move_on_at(self._deadline(), shield=True) as last_commit:
                await self._try(self._commit)
            if last_commit.cancelled_caught:
                self.failure = self._given_up()
            # Shielded so that the lock is freed. If abandoned, that waits for the server.
            with trio.move_on_at(self._deadline(), shield=True):
                await self._thread.do(self._connection.close, is_last=True)

    async def _do_what_is_due(self) -> None:
        if not self._jobs and (due := min(self._next.due, self._look_at)) > trio.current_time():
            self._woken = trio.Event()
            with trio.CancelScope(deadline=due) as self._idle:
                await self._woken.wait()
        # A first failure is retried at once, as others can take its trees while its lock is free.
        was_working = not self.failure
        if await self._try(self._catch_up) or was_working:
            await trio.lowlevel.checkpoint_if_cancelled()
        else:
            await trio.sleep(TICK_SECONDS)

    async def _catch_up(self) -> None:
        now, jobs = trio.current_time(), len(self._jobs)
        if self._next.due <= now:
            await self._commit()
        for _ in range(min(jobs, 16)):  # So that lookups can't keep commits waiting.
            await self._run(self._jobs[0])
            self._jobs.popleft()
        if self._look_at <= now:
            self._look_at, sent_at = now + TICK_SECONDS, time.time()
            (await self._transact(self._client.look(), writes=False))()
            self._heard_at = sent_at
        if self._sweep_at <= now:
            await self._transact(self._sweep, writes=True)
            self._sweep_at = now + sweep_seconds(self._retention)

    async def _commit(self) -> None:
        batch = self._writing = self._next
        self._next = _Batch()
        try:
            if batch.snapshots or batch.answers:
                records = [snapshot() for snapshot in batch.snapshots.values()]
                refused = await self._in_thread(partial(self._write, records, batch.answers))
                for record in records:
                    if record.id not in refused:
                        self._client.written(record)
                for key, refusal in refused.items():
                    self.drop(key)
                    self._client.refused(key, refusal)
        except BaseException:
            self._put_back(batch)
            raise
        finally:
            self._writing = _Batch()
        batch.committed.set()

    def _put_back(self, batch: _Batch) -> None:
        """Those who wait for it go on waiting, for a commit that also has what came since."""
        later, self._next = self._next, batch
        batch.snapshots |= later.snapshots
        batch.answers |= later.answers
        batch.due, later.snapshots, later.answers = -math.inf, {}, {}
        later.committed, woken = batch.committed, later.committed
        woken.set()

    async def _run(self, job: _Job) -> None:
        if not job.done.is_set():
            work = partial(_caught, job.work)
            job.result = await self._transact(work, writes=job.writes)
            job.done.set()

    def _sweep(self, tables: Tables) -> None:
        tables.release_the_dead(time.time() - SWEEP_SECONDS)
        if self._retention:
            tables.expire(time.time() - self._retention)

    def _write(
        self, records: list[ConversationRecord], answers: dict[Command, object]
    ) -> dict[str, Refusal]:
        # Taken out first, since a commit that fails may have been made all the same.
        rows = {each.id: self._rows.pop(each.id) for each in records if each.id in self._rows}
        written = None if answers else write_known(self._connection, self._holder, records, rows)
        written = written or self._in_transaction(partial(_write, records, answers), writes=True)
        self._rows |= {key: row for key, row in written.rows.items() if row.held}
        return written.refused

    def _in_transaction(self, work: Callable[[Tables], T], *, writes: bool) -> T:
        with self._connection.transaction(writes=writes) as db:
            return work(Tables(db, self._holder))

    async def _transact(self, work: Callable[[Tables], T], *, writes: bool) -> T:
        return await self._in_thread(partial(self._in_transaction, work, writes=writes))

    async def _in_thread(self, work: Callable[[], T]) -> T:
        self._busy_since = min(self._busy_since, trio.current_time())
        result = await self._thread.do(work)
        self._busy_since = math.inf
        return result.unwrap()

    async def _try(self, work: Callable[[], Any]) -> bool:
        try:
            await work()
        except StateError as error:
            if not self.failure:
                logger.warning("%s It will be tried again.", error)
                self._failing_since = trio.current_time()
            self.failure = error
            self.look_now()
            return False
        if self.failure:
            self.failure, self._failing_since, self._checking = None, math.inf, self._next
            self._client.reconnected()
        return True

    # Waiting.

    def _commit_within(self, seconds: float) -> None:
        self._next.due = min(self._next.due, trio.current_time() + seconds)
        if not seconds:
            self._woken.set()
        elif self._next.due < self._idle.deadline:
            self._idle.deadline = self._next.due

    async def _committed(self, batch: _Batch) -> None:
        if batch is self._next:
            self._commit_within(0)
        while not batch.committed.is_set():
            await self._wait_for(batch.committed)

    async def _wait_for(self, event: trio.Event) -> None:
        with trio.move_on_at(self._deadline()):
            return await event.wait()
        raise self._given_up()

    @property
    def _away_since(self) -> float:
        """A database that says nothing is as much away as one that fails."""
        return min(self._failing_since, self._busy_since)

    def _deadline(self) -> float:
        now = trio.current_time()
        # Even long into an outage it gets one more try, as the database may just have come back.
        return max(min(now, self._away_since) + PATIENCE_SECONDS, now + 2 * TICK_SECONDS)

    def _given_up(self) -> StateError:
        said = self.failure or f"The store {self._name} doesn't answer."
        return StateError(f"{said} That has lasted for {PATIENCE_SECONDS} s.")


def _write(
    records: list[ConversationRecord], answers: dict[Command, object], tables: Tables
) -> Written:
    written = tables.write(records)
    for command, value in answers.items():
        if command.conversation not in written.refused:
            mail.answer(tables, command.id, value)
    return written


def _caught(work: Callable[[Tables], T], tables: Tables) -> outcome.Outcome[T]:
    """A `StateError` from inside is the work's own answer, and no failure of the database."""
    try:
        return outcome.Value(work(tables))
    except StateError as error:
        return outcome.Error(error)
