"""The request boundary: the middleware that joins a graph to the runtime.

Each request carries the runtime's transcript, whatever the graph's state holds, and the runtime
runs each call, because a result that is only inside a graph is lost when that is cancelled.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import attrs
from langchain.agents.middleware import AgentMiddleware, ModelRequest, hook_config
from langchain_core.messages import AIMessage

from kedi_actors.adapter import Reply, Turn
from kedi_adapters.langchain import errors, messages
from kedi_adapters.langchain.models import is_anthropic
from kedi_adapters.langchain.sending import Handler, carrying, generate


@attrs.define
class _Invocation:
    turn: Turn
    reply: Reply = attrs.Factory(Reply)


_invocation: ContextVar[_Invocation] = ContextVar("invocation")


class RequestBoundary(AgentMiddleware[Any, Any]):
    @staticmethod
    @contextmanager
    def serving(turn: Turn) -> Iterator[None]:
        """A graph that is invoked within this block takes `turn`."""
        token = _invocation.set(_Invocation(turn))
        try:
            yield
        finally:
            _invocation.reset(token)

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Handler) -> AIMessage:
        invocation = _invocation.get()
        ours = await invocation.turn.next_request()
        written = messages.write(ours.messages, is_anthropic(request.model))
        request = carrying(request.override(messages=written), ours)

        async def send() -> Reply:
            try:
                message = await generate(handler, request, ours.on_text)
            except Exception as error:
                return errors.recover(error)
            return messages.read(message)

        invocation.reply = await invocation.turn.send(ours, send)
        return messages.ai_message(invocation.reply)

    @hook_config(can_jump_to=["model"])
    async def aafter_model(self, state: Any, runtime: Any) -> dict[str, Any] | None:
        invocation = _invocation.get()
        if invocation.turn.is_answer(invocation.reply):
            return None
        results = await invocation.turn.run_calls(invocation.reply.calls)
        return {"messages": [messages.tool_message(each) for each in results], "jump_to": "model"}
