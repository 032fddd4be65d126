"""Trees that change hands: a scope takes over those that are lost, and can hand its own over."""

import collections
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

import attrs
import trio

from kedi_actors.actors.lifecycle import State
from kedi_actors.errors import CleanupTimeout, KediError, RunLost, ScopeClosed
from kedi_actors.log import logger
from kedi_actors.runtime.owner import Owner
from kedi_actors.runtime.run import Run
from kedi_actors.runtime.shared.held import Held
from kedi_actors.runtime.shared.recovery import recover
from kedi_actors.runtime.shared.runs import SharedRuns, shared_runs
from kedi_actors.store.changes import key_of
from kedi_actors.transcript import ToolResult

AT_ONCE = 16
"""How many trees a scope takes at a time, so that other processes get their share."""
RETRY_SECONDS = 30
DRAIN_POLL_SECONDS = 0.01


@attrs.define(eq=False)
class _Taker:
    _owner: Owner
    _shared: SharedRuns
    trees: set[str] = attrs.Factory(set)
    """Those that it has taken, less some that have ended."""
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    _lost: list[str] = attrs.Factory(list)
    _heard: trio.Event = attrs.Factory(trio.Event)
    _not_before: dict[str, float] = attrs.Factory(dict)

    def hear(self, lost: list[str]) -> None:
        self._lost = lost
        self._heard.set()

    async def take_all(self) -> None:
        now = trio.current_time()
        self.trees &= {held.tree for held in self._shared.holding}
        self._not_before = {key: when for key, when in self._not_before.items() if when > now}
        waiting = collections.deque(key for key in self._lost if key not in self._not_before)

        async def take_some() -> None:
            while waiting and not self._owner.closed:
                await self._take(waiting.popleft())

        async with trio.open_nursery() as nursery:
            for _ in range(min(len(waiting), AT_ONCE)):
                nursery.start_soon(take_some)

    async def keep_taking(self) -> None:
        with self.scope:
            while True:
                self._heard = trio.Event()
                await self._heard.wait()
                await self.take_all()

    async def _take(self, key: str) -> None:
        try:
            if await recover(self._owner, key):
                self.trees.add(key)
        except ScopeClosed:
            pass
        except Exception as error:  # Another process may be able to, or this one may be later.
            self._not_before[key] = trio.current_time() + RETRY_SECONDS
            is_ours = isinstance(error, KediError)
            logger.error("%s can't be recovered here: %s", key, error, exc_info=not is_ours)


@asynccontextmanager
@trio.lowlevel.enable_ki_protection
async def taking_over(owner: Owner) -> AsyncIterator[None]:
    """What it has taken and not finished is handed on, since nobody here asked for it to end."""
    shared, place = shared_runs(owner, "recover=True"), key_of(*owner.place[:2])
    taker = _Taker(owner, shared)
    shared.watching.setdefault(place, []).append(taker.hear)
    shared.takers[owner] = taker.scope
    try:
        lost = await shared.store().use(lambda tables: tables.lost_trees({place}))
        taker.hear([key for _, key in lost])
        await taker.take_all()
        owner.nursery.start_soon(taker.keep_taking)
        yield
    finally:
        shared.takers.pop(owner).cancel()
        shared.watching[place].remove(taker.hear)
        if not shared.watching[place]:
            del shared.watching[place]
        try:
            await _hand_over(shared, taker.trees)
        except KediError as error:
            logger.error("%s", error)


async def hand_over(owner: Owner) -> None:
    shared = shared_runs(owner, "hand_over()")
    shared.leaving.add(owner)
    if taking := shared.takers.get(owner):
        taking.cancel()
    tops = {run.conversation.id for run in owner.live}
    for held in shared.holding:
        if (session := held.open_session) and session.begin_closing in owner.sessions:
            tops.add(held.id)
    for run in owner.live:
        owner.observe(run.run_id)
    await _hand_over(shared, tops)


async def _hand_over(shared: SharedRuns, tops: Collection[str]) -> None:
    def members() -> list[Held]:
        return [h for h in shared.holding if not h.frozen and any(a.id in tops for a in h.chain())]

    if not (leaving := members()):
        return
    # Shielded because a process that is shutting down has usually been cancelled. It's all bounded.
    with trio.CancelScope(shield=True):
        for held in leaving:
            held.is_leaving = True
        bounds = [held.live.profile.state.cleanup_timeout for held in leaving if held.live]
        with trio.move_on_after(max(bounds, default=0)):
            while any(map(_is_busy, members())):  # noqa: ASYNC110
                await trio.sleep(DRAIN_POLL_SECONDS)
        leaving = members()
        conversations = {held: shared.holding[held] for held in leaving}
        calls = {held: _open_calls(held) for held in leaving}
        runs: list[Run] = [held.live for held in leaving if held.live]
        sessions = [session for held in leaving if (session := held.open_session)]
        for held, conversation in conversations.items():
            held.frozen = held.record(conversation)
        for held in leaving:
            run_id = held.live.run_id if held.live else held.id
            held.fail(RunLost(f"{run_id} was handed over. Attach to it to follow it.", run_id))
        for session in sessions:
            session.leave()
        for run in runs:
            await run.wait()
        for session in sessions:
            await session.ended.wait()
        for held, conversation in conversations.items():
            # All else that the teardown has recorded is of a stop that the tree will never know of.
            assert held.frozen
            late = [
                each
                for each in conversation.entries[len(held.frozen.entries) :]
                if isinstance(each, ToolResult) and _is_kept(each, calls[held].get(each.call_id))
            ]
            held.frozen = attrs.evolve(held.frozen, entries=(*held.frozen.entries, *late))
        stuck = {held.tree for held, each in conversations.items() if each.stragglers}
        shared.give_back([held for held in leaving if held.tree not in stuck])
        for held in leaving:
            held.touch()
        await shared.flush()
    if stuck:
        raise CleanupTimeout(
            f"Work in {', '.join(sorted(stuck))} wouldn't stop, so no other process can take that "
            "over until this one has closed its store. See runtime.statistics().stragglers."
        )


def _is_busy(held: Held) -> bool:
    is_ending = held.job is not None and held.job.task.state is State.ENDING
    return is_ending or "unknown" in _open_calls(held).values()


def _open_calls(held: Held) -> dict[str, str]:
    calls = job.calls.open_calls if (job := held.job) and job.calls else ()
    return {call.request.id: call.if_lost for call in calls}


def _is_kept(late: ToolResult, if_lost: str | None) -> bool:
    """A read-only call may have returned on its own thread already, or do so while it's stopped."""
    return if_lost == "unknown" or (if_lost == "harmless" and late.status == "completed")
