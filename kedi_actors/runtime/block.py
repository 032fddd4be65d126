"""The `async with` block of a scope, on the application's side and on Trio's."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from types import TracebackType
from typing import TYPE_CHECKING

import attrs
import trio

from kedi_actors.actors.attempt import current_attempt
from kedi_actors.actors.confinement import confine
from kedi_actors.actors.mailbox import Mailbox
from kedi_actors.actors.owner import Owner
from kedi_actors.actors.role import Commons, Role
from kedi_actors.actors.task import new_run_id
from kedi_actors.bridge.host import Host, find_host
from kedi_actors.bridge.loops import Bridge
from kedi_actors.errors import KediError, StateError, UnobservedWork
from kedi_actors.events import Emitter, RunState
from kedi_actors.log import logger
from kedi_actors.policy.budgets import Account
from kedi_actors.runtime.leases import lease
from kedi_actors.runtime.scope import SubagentScope
from kedi_actors.store.keys import key_below

if TYPE_CHECKING:
    from kedi_actors.actors.archive import Archive


@attrs.define(slots=False)
class Block:
    """Not a generator: asyncio closes those in no order, even while one is inside another."""

    _bridge: Bridge
    _commons: Commons
    _roles: dict[str, Role]
    _parent: Role | None
    _key: str | None
    _fail_closed: bool
    _ending: RunState = "cancelled"
    _problem: KediError | None = None
    """What to raise if the body raises nothing."""

    @trio.lowlevel.enable_ki_protection
    async def __aenter__(self) -> SubagentScope:
        host = find_host(self._bridge)
        self._held = host.enter(self._at_home(host))
        return SubagentScope(await self._held.__aenter__(), self._roles)

    @trio.lowlevel.enable_ki_protection
    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None or isinstance(error, Exception):
            self._ending = "failed" if error else "completed"
        # The body's exception is kept from the nursery, which would wrap it in a group.
        await self._held.__aexit__(None, None, None)
        if self._problem and error is None:
            raise self._problem

    @asynccontextmanager
    @trio.lowlevel.enable_ki_protection
    async def _at_home(self, host: Host) -> AsyncIterator[Owner]:
        async with lease(self._commons, host) as archive:
            owner = emitter = None
            try:
                async with trio.open_nursery() as nursery:
                    owner, emitter = self._begin(host, nursery, archive)
                    try:
                        owner.tasks |= await owner.stored_under(owner.profile, owner.roles)
                        yield owner
                    finally:
                        self._close(owner)
                        # Teardowns bound this wait, and it mustn't replace the body's exception.
                        nursery.cancel_scope.shield = True
            except BaseExceptionGroup as group:
                # Tasks raise nothing, so this came from opening the scope or from a Ctrl-C.
                raise group.exceptions[0] if len(group.exceptions) == 1 else group from None
            finally:
                if emitter and owner and owner.account:
                    emitter.run(self._ending, owner.account.usage)
                if archive:
                    await self._store_endings(archive)

    def _begin(
        self, host: Host, nursery: trio.Nursery, archive: "Archive | None"
    ) -> tuple[Owner, Emitter | None]:
        attempt, parent = current_attempt.get(), self._parent
        if attempt:
            attempt.fence.check()
        above = attempt.task if attempt else None
        run_id, account = (above.run_id, above.account) if above else (None, None)
        ceiling = above.ceiling if above else self._commons.ceiling
        emitter = Emitter(new_run_id(), run_id, "host", parent.profile.name if parent else "")
        if parent:  # Then the scope is itself a run of that profile, with Python as its model.
            profile, run_id = parent.profile, emitter.run_id
            budget = parent.as_root.budget
            account = Account(run_id, profile.name, account, profile.max_agents, None, budget)
            ceiling = confine(ceiling, profile)
            emitter.run("started")
        owner = Owner(
            host=host,
            nursery=nursery,
            attempt=attempt,
            run_id=run_id,
            profile=parent.profile.name if parent else None,
            roles=parent.children if parent else self._roles,
            account=account,
            ceiling=ceiling,
            mailbox=Mailbox(emitter),
            archive=archive,
            key=self._key or (key_below(above.owner.key) if above else None),
            fail_closed=self._fail_closed,
        )
        return owner, emitter if parent else None

    def _close(self, owner: Owner) -> None:
        superseded = owner.attempt is not None and owner.attempt.fence.cause is not None
        if self._ending == "completed" and not superseded and (unobserved := owner.unobserved()):
            self._ending = "failed"
            self._problem = UnobservedWork(
                f"The scope ended without waiting for {unobserved}. Await wait() on every "
                "handle, also after cancel(), or open the scope with fail_closed=False."
            )
        owner.closed = True
        for task in list(owner.live):
            task.cancel("its scope closed")
        if self._ending == "completed" and (unread := len(owner.mailbox)):
            logger.warning(
                "A scope of %r ended with %d of its children's messages unread.",
                owner.profile,
                unread,
            )
        owner.mailbox.close()

    async def _store_endings(self, archive: "Archive") -> None:
        # Shielded so that a cancelled scope's tasks are stored as cancelled, and not as lost.
        with trio.CancelScope(shield=True):
            try:
                await archive.flush()
            except StateError as error:
                self._problem = error
