"""Asking whichever process holds a conversation to do something, and keeping a copy of it fresh."""

import math
import secrets
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import attrs
import trio

from kedi_actors.errors import KediError, StateError
from kedi_actors.store import mail
from kedi_actors.store.mail import Command, Sent
from kedi_actors.store.records import ConversationRecord
from kedi_actors.store.shared import TICK_SECONDS, SharedStore
from kedi_actors.store.tables import Tables

TAKEOVER_SECONDS = 5
"""How long a command for a lost run waits for some process to recover it."""


@attrs.define(eq=False, weakref_slot=True)
class Mirror:
    """A conversation as it was last read, which is never much more than a tick ago."""

    record: ConversationRecord
    read_at: float = 0
    is_taken_up: bool = False
    """Whether another owner has gone on with it. Then `record` stays as it was before that."""
    _shown: tuple[ConversationRecord, ConversationRecord] | None = None

    @property
    def shown(self) -> ConversationRecord:
        """`record.as_lost()`, which reads a lost run's whole transcript. Safe from any thread."""
        record, shown = self.record, self._shown
        if shown is None or shown[0] is not record:
            shown = self._shown = record, record.as_lost()
        return shown[1]

    def read(self, tables: Tables) -> ConversationRecord | None:
        """In the store's thread."""
        with suppress(StateError):  # It's malformed, which whoever next asks for it is told.
            return tables.find(self.record.id, self.record)
        return None

    def update(self, record: ConversationRecord | None) -> None:
        self.read_at = time.monotonic()
        had = self.record
        if record is None or self.is_taken_up:
            return
        if record.owner != had.owner:
            now = {run.run_id: run for run in record.runs}  # One may have ended meanwhile.
            runs = tuple(now.get(run.run_id, run) for run in had.runs)
            self.record, self.is_taken_up = attrs.evolve(had, runs=runs, sharing=None), True
        elif record.serial >= had.serial:
            is_same = (record.serial, record.is_held) == (had.serial, had.is_held)
            self.record = had if is_same else record


@attrs.define(eq=False)
class _Asked:
    command: Command
    fate: Sent | None = attrs.Factory(lambda: Sent(None, True, True))
    """None if it has gone, along with its conversation."""
    heard: trio.Event = attrs.Factory(trio.Event)


class Asking:
    nursery: trio.Nursery

    def __init__(self, store: Callable[[], SharedStore]) -> None:
        self._store = store
        self._asked: set[_Asked] = set()
        self._spent: list[str] = []
        self.mirrors = weakref.WeakSet[Mirror]()

    async def ask(self, mirror: Mirror, body: Mapping[str, Any], patience: float) -> Any:
        """The holder's answer, or None if it's certain that nobody has carried this out.

        If the conversation is lost, that is only after `patience`.
        """
        store = self._store()
        body = {**body, "owner": mirror.record.owner}
        asked = _Asked(Command(secrets.token_hex(12), mirror.record.id, body))
        try:
            await store.use(lambda tables: mail.send(tables, asked.command), writes=True)
            self._asked.add(asked)
            store.look_now()
            return await self._answer(asked, patience)
        finally:
            self._asked.discard(asked)
            if not self._spent:
                with suppress(RuntimeError):  # The store has closed, and a later sweep will do it.
                    self.nursery.start_soon(self._discard)
            self._spent.append(asked.command.id)

    async def refresh(self, mirror: Mirror) -> ConversationRecord:
        record = mirror.record
        mirror.update(await self._store().use(lambda tables: tables.find(record.id, record)))
        return mirror.record

    async def _answer(self, asked: _Asked, patience: float) -> Any:
        store, unheld_since = self._store(), math.inf
        while True:
            with trio.move_on_after(TICK_SECONDS):
                await asked.heard.wait()
            asked.heard, fate, now = trio.Event(), asked.fate, trio.current_time()
            if fate is None or fate.answer:
                return fate and fate.answer
            self._store().check_reachable()
            unheld_since = math.inf if fate.is_held else min(unheld_since, now)
            if now >= unheld_since + (patience if fate.is_unfinished else 0) and await store.use(
                lambda tables: mail.withdraw(tables, asked.command), writes=True
            ):
                return None

    async def _discard(self) -> None:
        await trio.sleep(TICK_SECONDS)  # Many go in one write, and it delays no other.
        spent, self._spent = self._spent, []
        with suppress(KediError):
            await self._store().use(lambda tables: mail.discard(tables, spent), writes=True)

    # For each look at the store.

    def outstanding(self) -> tuple[list[_Asked], list[Mirror]]:
        stale = time.monotonic() - TICK_SECONDS / 2
        due = [each for each in self.mirrors if each.read_at < stale and not each.is_taken_up]
        return list(self._asked), due

    def hear(
        self,
        asked: list[_Asked],
        fates: Mapping[str, Sent],
        records: Mapping[Mirror, ConversationRecord | None],
    ) -> None:
        for mirror, record in records.items():
            mirror.update(record)
        for each in asked:
            if each.fate != (fate := fates.get(each.command.id)):
                each.fate = fate
                each.heard.set()
