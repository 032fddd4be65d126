"""Carrying out other processes' commands, on the conversations that this one holds.

Whatever changes something is answered in the same step, so both are in one commit. Whatever only
waits changes nothing, so it can be dropped at any time and begun again by the next holder.
"""

import contextvars
from collections.abc import Callable
from typing import Any, TypeVar

import attrs
import trio

from kedi_actors.errors import KediError, ScopeClosed
from kedi_actors.loop.stream import Deltas
from kedi_actors.runtime.run import Run, reader_of
from kedi_actors.runtime.session import Answer, Session, SessionActor
from kedi_actors.runtime.shared.held import Held
from kedi_actors.store.mail import Command
from kedi_actors.store.records import ErrorRecord
from kedi_actors.store.shared import SharedStore
from kedi_actors.transcript import Input, codec

T = TypeVar("T")

READERS = 1000
"""How many remote readers of streams keep their places. The least recent loses its own."""
RETURNABLE = 32
"""How many of the latest answers to be taken can still be put back."""

ENDED = {"ended": True}


@attrs.define(eq=False)
class _Reader:
    """Its far end counts the deltas that it has got, so one that never arrived is sent again."""

    held: Held
    deltas: Deltas
    count: int = -1
    answer: dict[str, Any] = attrs.Factory(dict)
    turn: trio.Lock = attrs.Factory(trio.Lock)
    """A read that was cancelled there may still be waiting here."""


class Serving:
    nursery: trio.Nursery

    def __init__(
        self, store: Callable[[], SharedStore], held: Callable[[str], Held | None]
    ) -> None:
        self._store, self._held = store, held
        self._taken: dict[str, tuple[str, trio.CancelScope]] = {}
        self._readers: dict[str, _Reader] = {}
        self._replies: dict[str, Answer] = {}
        self._cancels: dict[Run, list[tuple[Command, bool]]] = {}

    def carry_out(self, commands: list[Command]) -> None:
        """`commands` are all that have no answer in the store."""
        for key in self._taken.keys() - {command.id for command in commands}:
            self._taken.pop(key)[1].cancel()
        for command in commands:
            held = self._held(command.conversation)
            if command.body and held and not held.frozen and command.id not in self._taken:
                self._taken[command.id] = held.id, (scope := trio.CancelScope())
                if answer := self._at_once(held, command.body):
                    self._answer(held, command, answer)
                elif command.body["do"] == "cancel" and (run := held.live):
                    first = run.cancel("its owner asked for that")
                    self._cancels.setdefault(run, []).append((command, first))
                    if run.outcome:  # It had no work to wait for.
                        self.ended(held, run)
                else:
                    start = self.nursery.start_soon
                    contextvars.Context().run(start, self._in_time, held, command, scope)

    def ended(self, held: Held, run: Run) -> None:
        """A sender that saw the ending before its answer would think that it had come too late."""
        for command, first in self._cancels.pop(run, ()):
            self._answer(held, command, {"value": first})

    def drop(self, conversation_id: str) -> None:
        for key, (to, scope) in list(self._taken.items()):
            if to == conversation_id:
                scope.cancel()
                del self._taken[key]

    def _answer(self, held: Held, command: Command, answer: dict[str, Any]) -> None:
        if self._held(held.id) is held and not held.frozen:
            held.touch()
            self._store().answer(command, answer)

    async def _in_time(self, held: Held, command: Command, scope: trio.CancelScope) -> None:
        with scope:
            try:
                answer = await self._waited(held, command.body)
            except KediError as error:
                answer = _failure(error)
            self._answer(held, command, answer)

    async def _waited(self, held: Held, body: dict[str, Any]) -> dict[str, Any]:
        await trio.lowlevel.checkpoint()
        match body["do"], _target(held, body):
            case "read", Run() | SessionActor() as target:
                return await self._read(held, target, body)
            case "wait", Run() as run:
                await run.wait()
                return {"value": None}
            case "stop", SessionActor() as session:
                return {"value": await session.stop()}
            case "close", SessionActor() as session:
                await session.close()
                return {"value": None}
            case "wait", SessionActor() as session:
                try:
                    await session.wait_for_reply()
                except ScopeClosed:
                    return ENDED
                return {"value": None}
        return ENDED

    async def _read(
        self, held: Held, target: Run | SessionActor, body: dict[str, Any]
    ) -> dict[str, Any]:
        stream = target.stream if isinstance(target, Run) else target.start.stream
        key, count = body["reader"], body["count"]
        if (reader := self._readers.pop(key, None)) is None or reader.held is not held:
            if isinstance(target, Run):
                assert target.job
                reader = _Reader(held, reader_of(stream, target.job.context.connection.host))
            else:
                reader = _Reader(held, Session(target).stream(until_idle=body["until_idle"]))
        _remember(self._readers, key, reader, READERS)
        async with reader.turn:
            if reader.count < count:
                delta = await anext(reader.deltas, None)
                is_open = bool(delta and stream and stream.is_writing(delta.message_id))
                reader.answer = {
                    "value": delta and attrs.astuple(delta),
                    "is_new_reader": reader.count < 0,
                    "place": [len(target.conversation.entries), is_open],
                }
                reader.count = count
            return reader.answer

    def _at_once(self, held: Held, body: dict[str, Any]) -> dict[str, Any] | None:
        match body["do"], _target(held, body):
            case _, None:
                return ENDED
            case "send", Run() | SessionActor() as target:
                return _send(target, body)
            case "wrap up", Run() as run:
                return {"value": attrs.astuple(run.wrap_up(None, body["interrupt"]))}
            case "take reply", SessionActor() as session:
                if (reply := session.take_reply()) is None:
                    return {"value": None}
                _remember(self._replies, body["ticket"], reply, RETURNABLE)
                if isinstance(reply.outcome, KediError):
                    return _failure(reply.outcome)
                return {"value": reply.run_id}
            case "put back", SessionActor() as session:
                if (reply := self._replies.pop(body["ticket"], None)) is not None:
                    session.put_back(reply)
                return {"value": None}
        return None


def _remember(latest: dict[str, T], key: str, value: T, limit: int) -> None:
    latest[key] = value
    if len(latest) > limit:
        del latest[next(iter(latest))]


def _target(held: Held, body: dict[str, Any]) -> Run | SessionActor | None:
    if body["owner"] != held.place.owner:  # It had none when the sender got its handle.
        return None
    if "run" in body:
        return held.live if held.live and held.live.run_id == body["run"] else None
    return held.open_session


def _send(target: Run | SessionActor, body: dict[str, Any]) -> dict[str, Any]:
    letter = codec.structure(body["letter"], Input)
    message, (interrupt, keep) = [letter.text, *letter.attachments], body["how"]
    if isinstance(target, Run):
        receipt = target.reference.send(message, None, interrupt=interrupt, keep_children=keep)
    elif target.closed:
        return ENDED
    else:
        receipt = target.admit(message, interrupt, keep)
    return {"value": attrs.astuple(receipt)}


def _failure(error: KediError) -> dict[str, Any]:
    return {"error": attrs.astuple(ErrorRecord.of(error))}
