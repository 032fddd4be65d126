"""One adapter call: a Codex turn, and the serving of all that Codex asks for during it."""

import collections
import contextvars
import json
from collections.abc import Awaitable, Callable

import trio

from kedi_actors.adapter import Request, ToolCall, Turn
from kedi_adapters.codex import hook, wire
from kedi_adapters.codex.exchange import Exchange
from kedi_adapters.codex.own_tools import OwnTools
from kedi_adapters.codex.rpc import CodexError
from kedi_adapters.codex.session import Session
from kedi_adapters.provider import Json, Provider
from kedi_adapters.relay import Relayed
from kedi_adapters.written_order import WrittenOrder

PING_SECONDS = 10.0


class Serving:
    _work: trio.Nursery

    def __init__(self, turn: Turn, session: Session, provider: Provider) -> None:
        self._turn, self._session = turn, session
        self._order, self._own_tools = WrittenOrder(turn), OwnTools(turn, session)
        self._exchange = Exchange(turn, session, provider, self._order, self._own_tools)
        # The session calls in from outside the attempt, and tools must run inside it.
        self._context = contextvars.copy_context()
        self._scope = trio.CancelScope()
        self._error: Exception | None = None
        self._arrived: collections.deque[tuple[object, ToolCall]] = collections.deque()

    async def until_answered(self) -> None:
        exchange = self._exchange
        await self._own_tools.end_all("the request had to be made again")
        if self._turn.run.is_summary:
            await exchange.summarize()
            return
        try:
            while not exchange.is_answered:  # A second time only for a steer that came too late.
                exchange.is_steering = False
                await self._run(await self._turn.next_request())
                if not (exchange.is_answered or exchange.is_steering):
                    raise CodexError("Codex ended its turn without an answer.")
        finally:
            self._own_tools.close()
        await self._own_tools.end_all("you answered")

    async def _run(self, request: Request) -> None:
        self._scope = trio.CancelScope()
        with self._scope:
            async with trio.open_nursery() as watch:
                watch.start_soon(self._guarded, self._watch)
                async with trio.open_nursery() as self._work:
                    self._session.listener = self
                    try:
                        await self._guarded(self._session.run_turn, request.inputs)
                    finally:
                        self._session.listener = None
                watch.cancel_scope.cancel()
        if self._error:
            raise self._error

    async def _watch(self) -> None:
        while True:
            await trio.sleep(PING_SECONDS)
            await self._session.ping()

    def on_request(self, request: Relayed) -> None:
        self._spawn(self._approve if request.target == hook.PATH else self._exchange.relay, request)

    def on_message(self, message: Json) -> None:
        match message["method"], message.get("params", {}):
            case "item/tool/call", call:
                request = ToolCall(call["callId"], call["tool"], call["arguments"])
                self._arrived.append((message["id"], request))
                self._spawn(self._call_tool)
            case (
                "item/started" | "item/completed",
                {"item": {"type": "commandExecution" | "fileChange"} as item},
            ):
                try:
                    self._own_tools.observe(message["method"], item)
                except CodexError as error:
                    self._fail(error)

    async def _approve(self, request: Relayed) -> None:
        request.answer(json.dumps(await self._own_tools.decide(request.body)).encode())

    async def _call_tool(self) -> None:
        number, call = self._arrived.popleft()  # Trio starts tasks in any order.
        if call.id in self._order:
            result = await self._order.run(call.id)
        else:
            by_a_script = ToolCall(wire.id_for_a_scripts_call(), call.name, call.arguments_json)
            with self._session.history.awaiting(by_a_script.id):
                [result] = await self._turn.run_calls([by_a_script])
        content = [{"type": "inputText", "text": result.text}]
        reply = {"success": not result.is_error, "contentItems": content}
        self._session.rpc.send(id=number, result=reply)

    def _spawn(self, fn: Callable[..., Awaitable[None]], *args: object) -> None:
        self._context.run(self._work.start_soon, self._guarded, fn, *args)

    async def _guarded(self, fn: Callable[..., Awaitable[None]], *args: object) -> None:
        try:
            await fn(*args)
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        """The first error is the cause, and the rest only follow from it."""
        self._error = self._error or error
        self._scope.cancel()
