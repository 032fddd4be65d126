"""Running an application's own agent.

Our middleware comes first, so all of the agent's runs inside the runtime's steps: what it makes of
a reply or a result is what gets recorded. The graph's messages are replaced by the transcript
before each request, and so a hook that changes them is refused, not ignored.
"""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn

import anyio
import attrs
from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.callbacks import AsyncCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from langchain_core.tracers.context import register_configure_hook
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from kedi_actors import CapabilityError, ProfileError
from kedi_actors.adapter import Reply, Request, ToolCall, ToolResult, Turn, new_id, text
from kedi_adapters.langchain import errors, messages, sending
from kedi_adapters.langchain.anatomy import APPROVALS, ONE_MODEL, Anatomy, refuse
from kedi_adapters.langchain.models import is_anthropic
from kedi_adapters.langchain.own_state import OwnState
from kedi_adapters.langchain.own_tools import OwnCall, result_of, update_of
from kedi_adapters.langchain.sending import Handler

current: ContextVar["Invocation"] = ContextVar("owncurrent")
_watchman: ContextVar[Any] = ContextVar("watchman", default=None)
register_configure_hook(_watchman, inheritable=False)

_IN_A_WRAPPER = "The transcript is the conversation. Change one request in wrap_model_call."


class _Watchman(AsyncCallbackHandler):
    """Hears of every call of a model by middleware, whatever callbacks that is given."""

    raise_error = run_inline = True

    async def on_chat_model_start(self, *args: Any, **options: Any) -> None:
        remedy = "That request wouldn't be counted. Make it in a tool, or give it to a subagent."
        current.get().refuse("middleware that calls a model of its own", remedy)

    on_llm_start = on_chat_model_start


@contextmanager
def _set(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


class _Unfit(Exception):
    """The answer has to be repaired, so the agent's last hooks mustn't see it."""


@attrs.define(eq=False)
class Invocation:
    """One call of the adapter."""

    _turn: Turn
    _anatomy: Anatomy
    _model: BaseChatModel
    _read_only: frozenset[str]
    state: OwnState = attrs.field(init=False)
    _request: Request = attrs.field(init=False)
    _known: list[AnyMessage] = attrs.Factory(list)
    """Copies of the messages that the graph was given."""
    _generated: list[Reply | Exception] = attrs.Factory(list)
    """What the model gave in this try, before the agent's middleware had it."""
    _reply: Reply | None = None
    _outcomes: dict[str, ToolMessage | Command[Any]] = attrs.Factory(dict)
    _running_calls: anyio.Lock = attrs.Factory(anyio.Lock)
    _read: Any = None
    _refusal: CapabilityError | None = None

    async def run(self, invoke: Callable[..., Any]) -> None:
        turn, own = self._turn, self._turn.own
        assert own
        self.state = OwnState.of(turn, self._anatomy)
        if taken := sorted(self._anatomy.tools.keys() & {spec.name for spec in turn.run.tools}):
            raise ProfileError(
                f"The agent and its profile both have the tools {taken}. Rename them."
            )
        try:
            with _set(current, self), _set(_watchman, _Watchman()):
                ended = await invoke({"messages": await self.next_messages()}, context=own.deps)
        except _Unfit:
            return
        if "__interrupt__" in ended:
            refuse("interrupt()", APPROVALS)
        if not (self._reply and turn.is_answer(self._reply)):
            refuse("middleware that ends the run before the model has answered", "Raise instead.")
        if self._read:
            own.accept(self._read, ended["structured_response"])

    def refuse(self, what: str, remedy: str) -> NoReturn:
        """The agent's middleware may swallow the error, so it's raised again at the next step."""
        try:
            refuse(what, remedy)
        except CapabilityError as error:
            self._refusal = self._refusal or error
            raise

    def take_stock(self, state: dict[str, Any]) -> None:
        """Check what the agent's hooks have done since the last step, and keep that."""
        if self._refusal:
            raise self._refusal
        known, held = self._known, state["messages"]
        if held[: len(known)] != known:
            self.refuse("middleware that rewrites its messages", _IN_A_WRAPPER)
        calls = {call.id for call in self._reply.calls} if self._reply else ()
        for added in held[len(known) :]:
            if not (isinstance(added, ToolMessage) and added.tool_call_id in calls):
                said = text.json_line(text.shorten(added.text, 200))
                self.refuse(f"middleware or a tool that adds the message {said}", _IN_A_WRAPPER)
            if added.tool_call_id not in self._outcomes and not self._is_answered:
                self._outcomes[added.tool_call_id] = added  # A hook has blocked the call.
                status: Any = "failed" if added.status == "error" else "completed"
                result = ToolResult(added.tool_call_id, added.text, status, had_effects=False)
                self._turn.report(result)
        self.state.keep(state)

    async def next_messages(self) -> list[AnyMessage]:
        self._request = await self._turn.next_request()
        self._known, self._reply, self._outcomes = [], None, {}
        written = messages.write(self._request.messages, is_anthropic(self._model))
        return list(map(self._giving, written))

    async def ask(self, request: ModelRequest[Any], handler: Handler) -> AIMessage:
        self.take_stock(dict(request.state))

        async def send() -> Reply:
            self._generated.clear()
            try:
                # The runtime asks for the result, and validates it.
                made = (await handler(request.override(response_format=None))).result
            except Exception as error:
                if error not in self._generated:
                    raise
                return errors.recover(error)
            if self._refusal:
                raise self._refusal
            if len(made) != 1 or not isinstance(made[0], AIMessage):
                self.refuse("middleware that makes a reply of several messages", "Return one.")
            reply = messages.read(made[0])
            if self._generated and isinstance(generated := self._generated[0], Reply):
                reply = Reply(reply.parts, generated.tokens, generated.finish)
            return reply

        self._reply = await self._turn.send(self._request, send)
        message: AIMessage = self._giving(messages.ai_message(self._reply))
        return message

    async def call_model(self, execute: Handler, request: ModelRequest[Any]) -> ModelResponse[Any]:
        """With the request as the agent's middleware has left it."""
        if self._generated:
            self.refuse("middleware that sends a request again", "The runtime retries.")
        if request.model is not self._anatomy.model:
            self.refuse("middleware that replaces its model", ONE_MODEL)
        if request.response_format:
            self.refuse("middleware that sets response_format", "Give that to create_agent.")
        if any(getattr(tool, "name", None) not in self._anatomy.tools for tool in request.tools):
            self.refuse("middleware that adds tools to a request", "Give those to create_agent.")
        if self._request.inputs and self._known[-1].id not in (m.id for m in request.messages):
            self.refuse("middleware that drops the newest input", "Keep that message, and its id.")
        try:
            with _set(_watchman, None):
                request = sending.carrying(request.override(model=self._model), self._request)
                message = await sending.generate(execute, request, self._request.on_text)
        except Exception as error:
            self._generated.append(error)
            raise
        self._generated.append(messages.read(message))
        return ModelResponse([message])

    async def read_answer(self) -> dict[str, Any] | None:
        own = self._turn.own
        if not self._is_answered:
            return None
        if not (own and own.is_of_own_type and self._anatomy.output_type):
            return {"jump_to": "end"}
        if not (read := await own.read_answer()):
            raise _Unfit
        self._read = read
        return {"jump_to": "end", "structured_response": read.output}

    async def call_tool(self, request: Any, execute: Any) -> ToolMessage | Command[Any]:
        """The graph asks for calls in any order. The first runs them all, in the order written."""
        async with self._running_calls:
            if request.tool_call["id"] not in self._outcomes:
                self.take_stock(request.state)
                with _set(_watchman, None):  # A tool may call a model, as any host tool may.
                    await self._run_calls(request, execute)
        return self._outcomes[request.tool_call["id"]]

    async def _run_calls(self, first: Any, execute: Any) -> None:
        assert self._reply and self._turn.own
        calls = [call for call in self._reply.calls if call.id not in self._outcomes]
        theirs = {
            call.id: self._own_call(call, first, execute)
            for call in calls
            if call.name in self._anatomy.tools
        }
        results = await self._turn.own.run_calls(calls, theirs)
        if self._refusal:
            raise self._refusal
        for call, result in zip(calls, results, strict=True):
            outcome = theirs[call.id].outcome if call.id in theirs else None
            self._outcomes[call.id] = outcome or messages.tool_message(result)

    def _own_call(self, call: ToolCall, first: Any, execute: Any) -> OwnCall:
        written = {"type": "tool_call", "id": call.id, "name": call.name, "args": call.arguments}
        runtime = dataclasses.replace(first.runtime, tool_call_id=call.id)
        return OwnCall(
            "read_only" if call.name in self._read_only else "mutating",
            self._anatomy.tools[call.name],
            dataclasses.replace(first, tool_call=written, runtime=runtime),
            partial(self._execute, execute),
        )

    async def _execute(self, execute: Any, request: Any) -> Any:
        name = request.tool_call["name"]
        try:
            outcome = await execute(request)
        except GraphBubbleUp:
            self.refuse(f"interrupt() or a parent's Command, in {name!r}", APPROVALS)
        # The tool has had its effect, so its result is recorded before any of this fails the run.
        try:
            if isinstance(outcome, list) or (isinstance(outcome, Command) and outcome.goto):
                refuse(f"a goto or several Commands, from {name!r}", "Return one, with an update.")
            self.state.apply(update_of(outcome))
        except CapabilityError as error:
            self._refusal = self._refusal or error
        return result_of(outcome[0]) if isinstance(outcome, list) else outcome

    @property
    def _is_answered(self) -> bool:
        return self._reply is not None and self._turn.is_answer(self._reply)

    def _giving(self, message: Any) -> Any:
        message.id = new_id()
        self._known.append(message.model_copy(deep=True))
        return message
