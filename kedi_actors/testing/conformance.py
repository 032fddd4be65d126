"""A check that an adapter keeps its side of the contract, for its author to run.

Every text in the scripts is a unique word, which the check looks for in whatever the adapter's SDK
would have sent. So it needs to know no provider's format.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    suppress,
)
from typing import Any

import attrs

from kedi_actors.adapter import RESULT_TOOL, Input, Reply, Tokens, ToolCall, new_id
from kedi_actors.errors import SubagentCancelled, SubagentError, SubagentFailed
from kedi_actors.policy.profile import Profile
from kedi_actors.runtime.backends import Backend, find
from kedi_actors.runtime.handle import SubagentTask
from kedi_actors.runtime.runtime import KediRuntime
from kedi_actors.tools.declaration import tool
from kedi_actors.transcript import Transcript

_ANSWER = Reply("the-answer", Tokens(7, 3))
_COUNTED = "Make each request inside turn.send, and turn off the SDK's own retries."
_HISTORY = "Build each request from request.messages, and from nothing that the adapter has kept."


async def check_adapter(
    make_adapter: Callable[[Callable[[object], Awaitable[Reply]]], object], /, **profile: Any
) -> None:
    """Run an adapter through the rules that its capabilities claim, or raise `AssertionError`.

    `make_adapter(model)` returns the adapter, or a context manager that gives it. In place of its
    provider, it must pass all that would be sent to `await model(...)`, in any form and from any
    event loop, and get the `Reply` as the provider would put it. `profile` is for `Profile`.
    """
    async with AsyncExitStack() as stack:
        made = make_adapter(model := _Model())
        if isinstance(made, AbstractAsyncContextManager):
            made = await stack.enter_async_context(made)
        elif isinstance(made, AbstractContextManager):
            made = stack.enter_context(made)
        check = _Check(adapter := find(made), model, profile)
        can = adapter.capabilities
        for rule, applies, run in [
            ("A task gets its answer", True, check.answer),
            ("A conversation goes on from its transcript", True, check.history),
            ("The runtime runs each call, once", can.supports_tools, check.calls),
            ("A result's schema reaches the model", can.supports_structured_results, check.schema),
            ("A failure is not hidden", True, check.failure),
            ("A reply that was cut short is no answer", adapter.takes_model, check.cut_short),
            ("A stopped run stops, and can be resumed", True, check.stop),
            ("Input reaches the model", can.supports_live_input, check.input),
        ]:
            try:
                if applies:
                    await run()
            except (AssertionError, SubagentError) as error:
                problem = f'The {adapter.name} adapter breaks the rule "{rule}": {error}'
                raise AssertionError(problem) from error


def _expect(holds: object, problem: str, remedy: str) -> None:
    if not holds:
        raise AssertionError(f"{problem}. {remedy}")


async def _until(condition: Callable[[], object]) -> None:
    """Polls, since the model may be called from any thread and either library."""
    import anyio

    while not condition():  # noqa: ASYNC110
        await anyio.sleep(0.005)


def _call(key: str) -> ToolCall:
    return ToolCall(new_id(), "look_up", {"the_parameter": key})


@attrs.define
class _Model:
    steps: tuple[Reply | Exception, ...] = ()
    """The last one repeats."""
    held: int = 0
    """The request that isn't answered until this changes, counting from 1."""
    sent: list[str] = attrs.Factory(list)

    async def __call__(self, sent: object) -> Reply:
        self.sent.append(str(sent))
        number = len(self.sent)
        step = self.steps[min(number, len(self.steps)) - 1]
        await _until(lambda: self.held != number)
        if isinstance(step, Exception):
            raise step
        return step


@attrs.define
class _Check:
    _adapter: Backend
    _model: _Model
    _profile: dict[str, Any]
    _ran: list[str] = attrs.Factory(list)

    async def answer(self) -> None:
        async with self._running(_ANSWER) as job:
            result = await job.wait()
        self._saw("the-task", "the task", "Send every Prompt of request.messages.")
        self._saw("the-instructions", "the instructions", "Send request.instructions.")
        _expect(result.output == _ANSWER.text, f"it gave {result.output!r}", "Return the text.")
        self._counted(job)
        if self._adapter.capabilities.supports_token_limits:
            remedy = "Give the Reply its Tokens, or declare supports_token_limits=False."
            used = result.usage.input_tokens, result.usage.output_tokens
            _expect(used == (7, 3), f"7 and 3 tokens were reported as {used}", remedy)

    async def history(self) -> None:
        history = Transcript([Input("old-task"), Reply("old-answer")])
        async with self._running(_ANSWER, history=history) as job:
            await job.wait()
            await (await job.follow_up("next-task")).wait()
        for word in ("old-task", "old-answer", "the-task", "the-answer", "next-task"):
            count = self._model.sent[-1].count(word)
            _expect(count == 1, f"the model was sent {word!r} {count} times, not once", _HISTORY)

    async def calls(self) -> None:
        async with self._running(Reply([_call("key-one"), _call("key-two")]), _ANSWER) as job:
            result = await job.wait()
        for word in ("look_up", "the-description", "the_parameter"):
            self._saw(word, f"the tool's {word!r}", "Offer each of request.tools, whole.", 0)
        ran, counted = sorted(self._ran), result.usage.tool_calls
        remedy = "Put every call in the Reply. In an AgentAdapter, pass each to run_calls, once."
        problem = f"of 2 calls, the runtime was given {counted} and these ran: {ran}"
        _expect((ran, counted) == (["key-one", "key-two"], 2), problem, remedy)
        for number in ("one", "two"):
            self._saw(f"found-{number}", "a call's result", "Send the results of each Prompt.")
            self._saw(f"key-{number}", "its own call", "Send the calls of each Reply.")
        self._counted(job)

    async def schema(self) -> None:
        answer = ToolCall(new_id(), RESULT_TOOL, {"task_summary": "", "final_result": "the-value"})
        reply = Reply([answer if self._adapter.uses_result_tool else answer.arguments_json])
        async with self._running(reply, final_schema={"enum": ["the-value"]}) as job:
            await job.wait()
        remedy = "Send request.tools, or with uses_result_tool = False, request.output_schema."
        self._saw("the-value", "the schema", remedy, 0)

    async def failure(self) -> None:
        remedy = "Let exceptions pass, both the SDK's and those that the turn raises."
        async with self._running(ConnectionError("the-failure"), _ANSWER) as job:
            try:
                output = (await job.wait()).output
                _expect(output == _ANSWER.text, f"a failed request gave {output!r}", remedy)
            except SubagentFailed as error:
                _expect("adapter returned before" not in str(error), "it was swallowed", remedy)
        self._counted(job)

    async def cut_short(self) -> None:
        async with self._running(Reply("half-an-ans", finish="length"), _ANSWER) as job:
            with suppress(SubagentFailed):
                remedy = "Give the Reply finish=finish_for(the provider's reason)."
                _expect((await job.wait()).output != "half-an-ans", "it was published", remedy)

    async def stop(self) -> None:
        work = [Reply([_call("key-one")])] if self._adapter.capabilities.supports_tools else []
        async with self._running(*work, _ANSWER, held=len(work) + 1) as job:
            self._counted(job)
            await job.cancel()
            self._model.held = 0
            remedy = "Never catch or shield against cancellation, and never block the event loop."
            try:
                await job.wait()
            except SubagentError as error:
                _expect(isinstance(error, SubagentCancelled), str(error).rstrip("."), remedy)
            _expect(len(self._model.sent) == len(work) + 1, "it asked again when cancelled", remedy)
            await (await job.resume()).wait()
        self._saw("the-task", "the task, on resuming", _HISTORY)
        if work:
            self._saw("found-one", "a finished call's result, on resuming", _HISTORY)
            _expect(len(self._ran) == 1, "a call ran again", "Run only the calls of a new Reply.")

    async def input(self) -> None:
        remedy = "Send the latest request's messages each time, with the text of every Prompt."
        for interrupt in (False, True):
            first = [_call("key-one")] if self._adapter.capabilities.supports_tools else "early"
            async with self._running(Reply(first), _ANSWER, held=1) as job:
                await job.send("the-message", interrupt=interrupt)
                self._model.held = 0
                await job.wait()
            self._saw("the-message", f"a message sent with interrupt={interrupt}", remedy)

    @asynccontextmanager
    async def _running(
        self, *steps: Reply | Exception, held: int = 0, **start: Any
    ) -> AsyncIterator[SubagentTask]:
        """Enters once the request to be held has come."""

        @tool(risk="read_only")
        async def look_up(the_parameter: str) -> str:
            """the-description"""
            self._ran.append(the_parameter)
            return the_parameter.replace("key", "found")

        model = self._model
        model.steps, model.held, model.sent, self._ran = steps, held, [], []
        tools = [look_up] if self._adapter.capabilities.supports_tools else []
        options = {"timeout": 30, **self._profile, "instructions": "the-instructions"}
        runtime = KediRuntime([Profile("checked", adapter=self._adapter, tools=tools, **options)])
        async with runtime.subagents(fail_closed=False) as agents:
            try:
                job = await agents.start("checked", "the-task", **start)
                live = ("pending", "running")
                await _until(lambda: len(model.sent) >= held or job.status not in live)
                yield job
            finally:
                model.held = 0

    def _saw(self, word: str, what: str, remedy: str, request: int = -1) -> None:
        sent = self._model.sent
        _expect(sent, "the model was never called", "Have make_adapter send requests to it.")
        _expect(word in sent[request], f"the model wasn't sent {what}", remedy)

    def _counted(self, job: SubagentTask) -> None:
        made, charged = len(self._model.sent), job.usage.requests
        _expect(made == charged, f"the model got {made} requests, {charged} were charged", _COUNTED)
