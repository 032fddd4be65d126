"""The `async with` block of a scope, on the application's side and on Trio's."""

import math
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from types import TracebackType
from typing import TYPE_CHECKING

import attrs
import trio

from kedi_actors.actors.mailbox import Mailbox
from kedi_actors.bridge.host import Host, find_host
from kedi_actors.bridge.loops import Bridge
from kedi_actors.bridge.service import Services
from kedi_actors.errors import KediError, StateError, UnobservedWork
from kedi_actors.log import logger
from kedi_actors.observe.events import RunState
from kedi_actors.observe.hooks import Hooks
from kedi_actors.policy.budgets import Account
from kedi_actors.policy.limits import RunBudget
from kedi_actors.runtime.owner import Owner
from kedi_actors.runtime.profiles import ResolvedProfile
from kedi_actors.runtime.queue import RunQueue
from kedi_actors.runtime.run import Inheritance, current_caller, new_run_id
from kedi_actors.runtime.scope import SubagentScope
from kedi_actors.runtime.state import RuntimeState

if TYPE_CHECKING:
    from kedi_actors.runtime.stored import StoredRuns


@asynccontextmanager
@trio.lowlevel.enable_ki_protection
async def lease(state: RuntimeState, host: Host) -> AsyncIterator["StoredRuns | None"]:
    """Keep a runtime's servers, workers and store open for the length of a block."""
    await trio.lowlevel.checkpoint()
    async with (services := state.services(host)).lease():
        if (stored := state.stored.get(host)) is None and (state.state_path or state.database):
            stored = state.stored[host] = _stored_runs(state, services)
        if stored:
            await stored.open()
        yield stored


def _stored_runs(state: RuntimeState, services: Services) -> "StoredRuns":
    # Imported only now, as they load cattrs and filelock.
    if state.database:
        from kedi_actors.runtime.shared.runs import SharedRuns

        return SharedRuns(services, state.database, state.state_retention)
    from kedi_actors.runtime.stored import FileRuns

    assert state.state_path
    return FileRuns(services, state.state_path, state.state_retention, state.has_shell)


@attrs.define(slots=False)
class Block:
    """Not a generator: asyncio closes those in no order, even while one is inside another."""

    _bridge: Bridge
    _state: RuntimeState
    _profiles: dict[str, ResolvedProfile]
    _parent: ResolvedProfile | None
    _key: str | None
    _fail_closed: bool
    _budget: RunBudget | None
    _max_running: int | None
    _recover: bool
    _deps: object
    _ending: RunState = "cancelled"
    _problem: KediError | None = None
    """What to raise if the body raises nothing."""

    @trio.lowlevel.enable_ki_protection
    async def __aenter__(self) -> SubagentScope:
        host = find_host(self._bridge)
        self._held = host.enter(self._at_home(host))
        return SubagentScope(await self._held.__aenter__(), self._profiles)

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
        async with lease(self._state, host) as stored:
            owner = hooks = None
            try:
                async with trio.open_nursery() as nursery:
                    owner, hooks = self._begin(host, nursery, stored)
                    try:
                        async with self._recovering(owner):
                            if stored:
                                earlier = await stored.listed(owner.place, owner.profiles)
                                owner.runs = earlier | owner.runs
                            yield owner
                    finally:
                        self._close(owner)
                        # Teardowns bound this wait, and it mustn't replace the body's exception.
                        nursery.cancel_scope.shield = True
            except BaseExceptionGroup as group:
                # Tasks raise nothing, so this came from opening the scope or from a Ctrl-C.
                raise group.exceptions[0] if len(group.exceptions) == 1 else group from None
            finally:
                if self._parent and hooks and owner and (account := owner.inheritance.account):
                    hooks.state(self._ending, usage=account.usage)
                # Shielded so that a cancelled scope's runs are stored as cancelled, not as lost.
                if stored:
                    with trio.CancelScope(shield=True):
                        try:
                            await stored.flush()
                        except StateError as error:
                            self._problem = error

    def _recovering(self, owner: Owner) -> AbstractAsyncContextManager[None]:
        if not self._recover:
            return nullcontext()
        from kedi_actors.runtime.shared.takeover import taking_over

        return taking_over(owner)

    def _begin(
        self, host: Host, nursery: trio.Nursery, stored: "StoredRuns | None"
    ) -> tuple[Owner, Hooks]:
        caller, parent = current_caller.get(), self._parent
        if caller:
            caller.fence.check()
        above = caller.job.below() if caller else Inheritance(ceiling=self._state.ceiling)
        above = attrs.evolve(above, key=self._key) if self._key else above
        above = above if self._deps is None else attrs.evolve(above, deps=self._deps)
        hooks = Hooks(new_run_id(), above.run_id, "host", parent.profile.name if parent else "")
        if self._budget:
            shared = Account(hooks.run_id, "scope", above.account, math.inf, None, self._budget)
            above = attrs.evolve(above, account=shared)
        if parent:  # Then the scope is itself a run of that profile, with Python as its model.
            profile, run_id, budget = parent.profile, hooks.run_id, parent.as_root.budget
            account = Account(run_id, profile.name, above.account, profile.max_agents, None, budget)
            ceiling = parent.ceiling_below(above.ceiling)
            above = attrs.evolve(above, run_id=run_id, account=account, ceiling=ceiling)
            hooks.state("started")
        owner = Owner(
            host=host,
            nursery=nursery,
            mailbox=Mailbox(hooks),
            inheritance=above,
            profile=parent.profile.name if parent else None,
            profiles=parent.children if parent else self._profiles,
            fail_closed=self._fail_closed,
            fence=caller.fence if caller else None,
            lists=self._key is not None,
            stored=stored,
            queue=RunQueue(self._max_running) if self._max_running else None,
        )
        return owner, hooks

    def _close(self, owner: Owner) -> None:
        superseded = owner.fence is not None and owner.fence.cause is not None
        if self._ending == "completed" and not superseded and (unobserved := owner.unobserved()):
            self._ending = "failed"
            self._problem = UnobservedWork(
                f"The scope ended without waiting for {unobserved}. Await wait() on every "
                "handle, also after cancel(), or open the scope with fail_closed=False."
            )
        owner.close()
        if self._ending == "completed" and (unread := len(owner.mailbox)):
            logger.warning(
                "A scope of %r ended with %d of its children's messages unread.",
                owner.profile,
                unread,
            )
        owner.mailbox.close()
