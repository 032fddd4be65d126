"""Reaching a session by its key: here, in the process that holds it, or by taking it up."""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Self, TypeVar

import attrs

from kedi_actors.actors.mailbox import Receipt
from kedi_actors.errors import KediError, RunLost, ScopeClosed, SubagentError
from kedi_actors.loop.conversation import Conversation
from kedi_actors.loop.stream import Deltas, TextDelta
from kedi_actors.result import SubagentResult
from kedi_actors.runtime.handle import SubagentTask
from kedi_actors.runtime.owner import Owner, Start
from kedi_actors.runtime.session import Session, SessionActor, conversation_id, open_session
from kedi_actors.runtime.shared import recovery
from kedi_actors.runtime.shared.asking import Mirror
from kedi_actors.runtime.shared.attached import Remote, sending
from kedi_actors.runtime.shared.held import Held
from kedi_actors.runtime.shared.reading import RemoteReader
from kedi_actors.runtime.shared.runs import SharedRuns, shared_runs
from kedi_actors.runtime.stored import check_session_owner
from kedi_actors.store.records import ConversationRecord
from kedi_actors.transcript import Content, Transcript
from kedi_actors.usage import Usage, total

T = TypeVar("T")


async def reach_session(scope: Owner, start: Start, key: str | None) -> Session:
    shared = shared_runs(scope, "A session")
    if key is None:
        session = await open_session(scope, start, None)
        shared.opened(session._actor, None)
        return session
    found = await _find(scope, start, key)
    if isinstance(found, Session):
        return found
    shared.asking.mirrors.add(mirror := Mirror(found))
    return RemoteSession(Remote(scope, shared, mirror), start, key)


async def _find(scope: Owner, start: Start, key: str) -> Session | ConversationRecord:
    """The session, open in this process, or else its record if another holds it."""
    shared, wanted = shared_runs(scope, "A session"), conversation_id(scope, start, key)
    await scope.prepare(start)  # Whatever would refuse its first turn is raised now.
    while True:
        record = await shared.store().find(wanted)
        if scope in shared.leaving:
            raise ScopeClosed("This scope has handed its sessions over, and takes up no more.")
        held = shared.held(wanted)
        if record:
            check_session_owner(
                held.place.owner if held and held.live else record.owner, scope.place
            )
        if held and (actor := held.open_session):
            if actor.closed:
                await actor.ended.wait()
                continue
            if held.lacks_deps and start.deps is not None:
                _give_deps(shared, held, actor, start.deps)
        elif held and held.frozen:  # Another task here is taking it up, or handing it over.
            continue
        elif record and (aside := _follow_up(record, held)):
            raise SubagentError(
                f"The session can't be opened while {aside} goes on from one of its turns. "
                "Wait for that run, and open it again.",
                aside,
            )
        elif record and record.is_held and held not in shared.holding:
            return record
        elif record and record.unfinished:
            await recovery.recover(scope, wanted, start)
            continue
        else:
            scope.check_open()
            conversation = shared.load(record)[0] if record else Conversation(wanted)
            actor = SessionActor.open(scope, start, key, conversation)
            if record and record.runs:
                actor.go_on_from(record.runs[-1].revision, (), is_due=False)
            held = shared.opened(actor, record)
        try:
            await held.commit()
        except RunLost:  # Another process opened it at the same moment.
            continue
        return Session(actor)


def _follow_up(record: ConversationRecord, held: Held | None) -> str | None:
    """A live run of its conversation that isn't a turn, if no session of it is open here."""
    if held and held.live:
        return held.live.run_id
    is_live = record.is_held and record.in_flight
    return record.runs[-1].run_id if is_live and not record.session_key else None


def _give_deps(shared: SharedRuns, top: Held, actor: SessionActor, deps: object) -> None:
    """In place of those of the scope that recovered it, for every call that begins from now on."""
    top.lacks_deps, actor.start = False, attrs.evolve(actor.start, deps=deps)
    below = (held.job for held in shared.holding if top in held.chain())
    jobs = [job for job in below if job and job.run.deps is actor.turns.inheritance.deps]
    for job in jobs:
        job.run.deps = deps
        if job.calls:
            job.calls.context.deps = deps
    for owner in (actor.children, *(job.children for job in jobs)):
        if isinstance(owner, Owner):
            owner.inheritance = attrs.evolve(owner.inheritance, deps=deps)


class RemoteSession(Session):
    """If its holder dies, closes it or hands it over, the next call takes it up here."""

    __slots__ = ("_is_closed", "_key", "_local", "_remote", "_start")

    def __init__(self, remote: Remote, start: Start, key: str) -> None:
        self._remote, self._start, self._key = remote, start, key
        self._local: Session | None = None
        self._is_closed = False

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemoteSession) and other._record.id == self._record.id

    def __hash__(self) -> int:
        return hash(self._record.id)

    def __repr__(self) -> str:
        return f"<Session {self._key!r} of {self._record.subagent!r}, remote, {self.status}>"

    @property
    def _record(self) -> ConversationRecord:
        return self._remote.mirror.record

    @property
    def _is_over(self) -> bool:
        owner = self._remote.owner
        return self._is_closed or owner.closed or owner in self._remote.shared.leaving

    @property
    def key(self) -> str:
        return self._key

    @property
    def run_id(self) -> str:
        return self._local.run_id if self._local else self._record.id

    @property
    def status(self) -> str:
        if self._local or self._is_over:
            return self._local.status if self._local else "closed"
        left = self._record.unfinished
        return "running" if self._record.in_flight or (left and left.is_due) else "idle"

    @property
    def transcript(self) -> Transcript:
        return self._local.transcript if self._local else Transcript(self._record.entries)

    @property
    def usage(self) -> Usage:
        """Of all its stored turns, until it's taken up here."""
        if self._local:
            return self._local.usage
        return total(each.usage.as_usage() for each in self._record.runs)

    async def send(
        self, message: Content, *, interrupt: bool = False, keep_children: bool = False
    ) -> Receipt:
        if (body := sending(message, interrupt, keep_children)) is None:
            return Receipt("rejected", "input_too_large", None, self.run_id, None)
        if self._is_over:
            return Receipt("rejected", "task_finished", None, self.run_id, None)
        if answer := await self._home(self._ask, body):
            return Receipt(*answer["value"])
        return await self._here.send(message, interrupt=interrupt, keep_children=keep_children)

    async def reply(self) -> SubagentResult:
        # In two steps, so that a caller who has gone is seldom given an answer.
        while not self._local and await self._home(self._ask, {"do": "wait"}) is not None:
            ticket = secrets.token_hex(8)
            try:
                answer = await self._home(self._ask, {"do": "take reply", "ticket": ticket})
                if answer and answer["value"]:
                    return await (await self._home(self._turn, answer["value"])).wait()
            except BaseException as error:
                if not isinstance(error, Exception):  # Cancelled, in either library.
                    self._remote.owner.host.tell(self._put_back, ticket)
                raise
        return await self._here.reply()

    def _put_back(self, ticket: str) -> None:
        async def ask() -> None:
            with suppress(KediError):
                await self._remote.ask({"do": "put back", "ticket": ticket}, 0)

        if not self._remote.owner.closed:
            self._remote.shared.asking.nursery.start_soon(ask)

    async def stop(self) -> bool:
        if self._is_over:
            return False
        answer = await self._home(self._ask, {"do": "stop"})
        return bool(answer["value"]) if answer else await self._here.stop()

    def stream(self, *, until_idle: bool = False) -> Deltas:
        if self._local:
            return self._local.stream(until_idle=until_idle)
        ask = lambda body: self._ask(body | {"until_idle": until_idle})  # noqa: E731
        return _Reader(self, RemoteReader(self._remote.owner, self._remote.mirror, ask), until_idle)

    async def close(self) -> None:
        if not self._is_over and await self._home(self._ask, {"do": "close"}) is None:
            await self._here.close()
        self._is_closed = True

    @property
    def _here(self) -> Session:
        assert self._local
        return self._local

    def _home(self, fn: Callable[..., Awaitable[T]], *args: object) -> Awaitable[T]:
        self._remote.owner.check_open()
        return self._remote.owner.host.call(fn, *args)

    async def _ask(self, body: dict[str, Any]) -> dict[str, Any] | None:
        """None once the session is here."""
        if self._is_over:
            raise ScopeClosed("The session has closed. Open it again by its key.")
        while not self._local:
            if answer := await self._remote.ask(body, 0):
                return answer
            if isinstance(
                found := await _find(self._remote.owner, self._start, self._key), Session
            ):
                self._local = found
        return None

    async def _turn(self, run_id: str) -> SubagentTask:
        owner = self._remote.owner
        run = await self._remote.shared.restore(run_id, owner.place, owner.find_profile, None)
        return SubagentTask(run, owner)


@attrs.define(eq=False)
class _Reader:
    """Follows the session here, if that is where it goes."""

    _session: RemoteSession
    _source: Deltas
    _until_idle: bool

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> TextDelta:
        if delta := await anext(self._source, None):
            return delta
        if not (self._session._local and isinstance(self._source, RemoteReader)):
            raise StopAsyncIteration
        self._source = self._session.stream(until_idle=self._until_idle)
        return await anext(self._source)
