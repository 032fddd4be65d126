"""Carrying out other processes' commands, on the conversations that this one holds.

Whatever changes something is answered in the same step, so both are in one commit. Whatever only
waits changes nothing, so it can be dropped at any time and begun again by the next holder.
"""

import contextvars
from collections.abc import Callable
from typing import Any

import attrs
import trio

from kedi_actors.errors import KediError, ScopeClosed
from kedi_actors.loop.stream import Deltas
from kedi_actors.result import SubagentResult
from kedi_actors.runtime.run import Run, reader_of
from kedi_actors.runtime.session import Session, SessionActor
from kedi_actors.runtime.shared.held import Held
from kedi_actors.store.mail import Command
from kedi_actors.store.shared import SharedStore
from kedi_actors.transcript import Input, codec

READERS = 1000
"""How many remote readers of streams keep their places. The least recent loses its own."""

ENDED = {"ended": True}


class Serving:
    nursery: trio.Nursery

    def __init__(
        self, store: Callable[[], SharedStore], held: Callable[[str], Held | None]
    ) -> None:
        self._store, self._held = store, held
        self._taken: dict[str, tuple[str, trio.CancelScope]] = {}
        self._readers: dict[str, tuple[Held, Deltas, int, dict[str, Any]]] = {}

    def carry_out(self, commands: list[Command]) -> None:
        """`commands` are all that have no answer in the store."""
        for key in self._taken.keys() - {command.id for command in commands}:
            self._taken.pop(key)[1].cancel()
        for command in commands:
            held = self._held(command.conversation)
            if held and not held.frozen and command.id not in self._taken:
                self._taken[command.id] = held.id, (scope := trio.CancelScope())
                if answer := _at_once(held, command.body):
                    self._answer(held, command, answer)
                else:
                    start = self.nursery.start_soon
                    contextvars.Context().run(start, self._in_time, held, command, scope)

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
            case "cancel" | "wait" as what, Run() as run:
                first = what == "cancel" and run.cancel("its owner asked for that")
                await run.wait()
                return {"value": first}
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
        """Its reader counts the deltas that it has got, so one that never arrived is sent again."""
        key, count = body["reader"], body["count"]
        had, reader, given, answer = self._readers.pop(key, (None, None, -1, {}))
        if had is not held or reader is None:
            given = -1
            if isinstance(target, Run):
                assert target.job
                reader = reader_of(target.stream, target.job.context.connection.host)
            else:
                reader = Session(target).stream(until_idle=body["until_idle"])
        try:
            if given != count:
                delta = await anext(reader, None)
                answer = {"value": delta and attrs.astuple(delta), "is_new_reader": given < 0}
                given = count
        finally:
            self._readers[key] = held, reader, given, answer
            if len(self._readers) > READERS:
                del self._readers[next(iter(self._readers))]
        return answer


def _target(held: Held, body: dict[str, Any]) -> Run | SessionActor | None:
    if "run" in body:
        return held.live if held.live and held.live.run_id == body["run"] else None
    return held.open_session


def _at_once(held: Held, body: dict[str, Any]) -> dict[str, Any] | None:
    match body["do"], _target(held, body):
        case _, None:
            return ENDED
        case "send", Run() | SessionActor() as target:
            letter = codec.structure(body["letter"], Input)
            message, (interrupt, keep) = [letter.text, *letter.attachments], body["how"]
            if isinstance(target, Run):
                receipt = target.reference.send(
                    message, None, interrupt=interrupt, keep_children=keep
                )
            elif target.closed:
                return ENDED
            else:
                receipt = target.admit(message, interrupt, keep)
            return {"value": attrs.astuple(receipt)}
        case "wrap up", Run() as run:
            return {"value": attrs.astuple(run.wrap_up(None, body["interrupt"]))}
        case "take reply", SessionActor() as session:
            reply = session.take_reply()
            if isinstance(reply, SubagentResult | None):
                return {"value": reply and reply.run_id}
            return _failure(reply)
    return None


def _failure(error: KediError) -> dict[str, Any]:
    return {"error": [type(error).__name__, str(error)]}
