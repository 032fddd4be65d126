"""One adapter call: a Codex turn, and the serving of all that Codex asks for during it."""

import collections
import contextvars
import json
from collections.abc import Awaitable, Callable

import trio

from kedi_actors.port import Port, ToolCall
from kedi_adapters.codex import hook
from kedi_adapters.codex.exchange import Exchange
from kedi_adapters.codex.own_tools import OwnTools
from kedi_adapters.codex.rpc import CodexError, Json
from kedi_adapters.codex.session import Session
from kedi_adapters.provider import Provider
from kedi_adapters.relay import Request
from kedi_adapters.written_order import WrittenOrder

PING_SECONDS = 10.0


class Turn:
    _work: trio.Nursery

    def __init__(self, port: Port, session: Session, provider: Provider) -> None:
        self._port, self._session = port, session
        self._exchange = Exchange(port, session, provider, WrittenOrder(port))
        self._own_tools = OwnTools(port, session.transcript, session.leftovers)
        # The session calls in from outside the attempt, and tools must run inside it.
        self._context = contextvars.copy_context()
        self._scope = trio.CancelScope()
        self._error: Exception | None = None
        self._arrived: collections.deque[tuple[object, ToolCall]] = collections.deque()

    async def answer(self) -> str:
        session, exchange = self._session, self._exchange
        await session.add(await session.transcript.close_calls(self._port))
        while exchange.answer is None:  # A second time only for a steer that came too late.
            await exchange.take_input()
            if not exchange.undelivered:
                raise CodexError("Codex ended its turn without an answer.")
            await self._run()
        await session.stop()  # No command or script outlives the answer.
        self._own_tools.end_all()
        return exchange.answer

    async def _run(self) -> None:
        self._scope = trio.CancelScope()
        with self._scope:
            async with trio.open_nursery() as watch:
                watch.start_soon(self._guarded, self._watch)
                async with trio.open_nursery() as self._work:
                    self._session.listener = self
                    try:
                        await self._guarded(self._session.run_turn, self._exchange.undelivered)
                    finally:
                        self._session.listener = None
                watch.cancel_scope.cancel()
        if self._error:
            raise self._error

    async def _watch(self) -> None:
        while True:
            await trio.sleep(PING_SECONDS)
            await self._session.ping()

    def on_request(self, request: Request) -> None:
        self._spawn(self._approve if request.target == hook.PATH else self._ask_model, request)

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

    async def _ask_model(self, request: Request) -> None:
        if self._own_tools.are_waiting:
            await self._session.ping()  # The request may have overtaken the news of their start.
            self._own_tools.end_waiting()
        await self._exchange.relay(request)

    async def _approve(self, request: Request) -> None:
        request.answer(json.dumps(await self._own_tools.decide(request.body)).encode())

    async def _call_tool(self) -> None:
        number, call = self._arrived.popleft()  # Trio starts tasks in any order.
        self._session.transcript.began(call)
        result = await self._exchange.order.run(call)
        self._session.transcript.ended(call.id)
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
